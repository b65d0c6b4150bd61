"""Cancelling, retrying and emitting for a token.

Each change is checked again inside its transaction, on the rows that it has locked, and is rolled
back if it has reached a job that the token may not change.
"""

from taskqueues.db.sql import Transaction
from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.gateway import sight
from taskqueues.gateway.bodies import Cancel, EventBody
from taskqueues.gateway.context import Context, log_change
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import to_json
from taskqueues.model.text import check_name, show
from taskqueues.store.functions import events
from taskqueues.store.lifecycle.cancel import cancel, cancel_workflow
from taskqueues.store.lifecycle.revive import retry_workflow
from taskqueues.store.queries import remote
from taskqueues.store.workflows.families import relatives


def cancel_job(context: Context, grant: Grant, some_id: str, how: Cancel) -> bool:
    settings, reason = context.settings, f"cancelled by the token {grant.name}"

    def work(sql: Transaction) -> set[str]:
        sight.check_may_change(sql, grant, some_id)
        if how.workflow:
            ids = cancel_workflow(sql, settings, some_id, reason, terminate=how.terminate)
        else:
            ids = cancel(
                sql, settings, [some_id], reason, running_too=True, terminate=how.terminate
            )
        sight.check_may_change(sql, grant, some_id)
        return ids

    cancelled = context.db.transact(work)
    context.app.jobs._announce_cancel(cancelled, relatives(context.db, [some_id]))
    log_change(grant, f"{'terminated' if how.terminate else 'cancelled'} {some_id}")
    return bool(cancelled)


def retry_job(context: Context, grant: Grant, some_id: str) -> None:
    def work(sql: Transaction) -> None:
        sight.check_may_change(sql, grant, some_id)
        forbidden = remote.cancelled_by_operator(sql, relatives(sql, [some_id]))
        if not (retried := retry_workflow(sql, some_id)):
            raise TaskQueuesError(
                f"job {show(some_id)} is not stopped; "
                "only one that ended without success can be retried"
            )
        context.quotas.add_jobs(grant, grant.scope, len(retried))
        if retried & forbidden:
            raise Forbidden("an operator has cancelled this job, so only an operator can retry it")
        sight.check_may_change(sql, grant, some_id)

    context.db.transact(work)
    log_change(grant, f"retried {some_id}")


def emit(context: Context, grant: Grant, event: EventBody) -> bool:
    name, settings = check_name(event.name, "the name of the event"), context.settings
    value = to_json(event.value, "the value", settings.max_payload_bytes)

    def work(sql: Transaction) -> bool:
        if event.to:
            sight.check_visible(sql, grant, event.to)
        context.quotas.add_event(grant, event.to)
        return events.emit(sql, settings, name, value, event.to, grant)

    if is_emitted := context.db.transact(work):
        log_change(grant, f"emitted {show(name)} to {event.to or 'all its jobs'}")
    return is_emitted
