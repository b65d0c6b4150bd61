"""`app.jobs`: looking at jobs, pausing them, cancelling them and running them again."""

import asyncio
import builtins
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Protocol

from celery import Task

from taskqueues.api import logs
from taskqueues.api.bulk import Bulk
from taskqueues.api.filters import filter_of, filter_to_act_on
from taskqueues.broker.broadcasts import ask_to_check_leases
from taskqueues.broker.connection import Hints
from taskqueues.broker.result_hints import announce_ready
from taskqueues.cron.lookup import crons_tagged
from taskqueues.db import framework
from taskqueues.db.engine import Database, joined
from taskqueues.db.sessions import awaiting_on, joining, transact_on, transaction_on
from taskqueues.db.sql import Transaction
from taskqueues.errors import JobNotFound, TaskQueuesError
from taskqueues.matching.identity import as_filter
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.messages.payload import to_json
from taskqueues.model.records import Attempt, Job, JobState
from taskqueues.model.tags import Tags, check_tags
from taskqueues.model.text import check_name, show
from taskqueues.producer.commit import refuse_if_locked_by_caller
from taskqueues.running.children import sending_run
from taskqueues.running.functions.writes import note_send
from taskqueues.running.run import current_run
from taskqueues.settings import Settings
from taskqueues.store.flow_control import pauses
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.functions import events
from taskqueues.store.lifecycle import erase, history
from taskqueues.store.lifecycle.cancel import cancel, cancel_workflow
from taskqueues.store.lifecycle.give_back import wait_until_begun
from taskqueues.store.lifecycle.revive import retry, retry_workflow
from taskqueues.store.lifecycle.run_now import run_now
from taskqueues.store.lifecycle.transitions import LIVE, RUNNING, UNSUCCESSFUL
from taskqueues.store.queries import report, runs, search
from taskqueues.store.queries.ends import live_among
from taskqueues.store.queries.search import STATES, Filter, Position
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.families import relatives

_MOST_LISTED = 10**6
_MOST_CRONS_NAMED = 10


class OtherBackend(Protocol):
    """The app's own result backend, if it has one."""

    def note_cancelled(self, job_ids: Sequence[str]) -> None: ...
    def note_retried(self, job_ids: Collection[str]) -> None: ...
    def chord_members(self, job_ids: Sequence[str]) -> set[str]: ...


class Jobs:
    """Inspect, pause, cancel and retry jobs. An app's instance is `app.jobs`.

    Inside Django's `atomic()`, a change commits or rolls back with that block.
    """

    def __init__(
        self, db: Database, settings: Settings, hints: Hints, backend: OtherBackend
    ) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._backend = backend

    def get(self, job_id: str) -> Job:
        """Return the job as it is now. Raise `JobNotFound` if no job has this id."""
        with joining(self._db):
            if job := report.get(self._db, check_name(job_id, "the job id")):
                return job
        raise not_found(job_id)

    def list(
        self, limit: int = 50, *, after: Job | None = None, **filters: object
    ) -> builtins.list[Job]:
        """Return up to `limit` jobs that match all of the filters.

        Running jobs come first, then failed ones, waiting ones, and the other ended ones. The
        filters are state (one, or a list), task, queue, pool, worker, tags, error, cause, since,
        until, workflow, waiting_for and running_over. For the next page, pass the last job of this
        one as `after`.
        """
        if type(limit) is not int or not 0 <= limit <= _MOST_LISTED:
            raise TaskQueuesError(f"limit is {show(limit)}; give 0 to {_MOST_LISTED:,}")
        if not isinstance(after, Job | None):
            raise TaskQueuesError(f"after is {show(after)}; give the last Job of the previous page")
        position = Position.of(after) if after else None
        with joining(self._db):
            return search.find(self._db, filter_of(self._db, **filters), limit, position)

    def count(self, **filters: object) -> int:
        """Return how many jobs match the filters, which are those of `list`."""
        with joining(self._db):
            return search.count(self._db, filter_of(self._db, **filters)).total()

    def retry_many(self, **filters: object) -> int:
        """Retry the matching jobs that have failed, and return how many.

        It takes the filters of `list`, and needs at least one. Each job's workflow goes on, as with
        `retry`. A job is left alone if its caller has handled its failure. Cancelled and expired
        jobs are retried only if `state` names them.
        """
        with joining(self._db):
            return self._to_retry(filter_to_act_on(self._db, **filters)).run()

    def cancel_many(self, *, terminate: bool = False, **filters: object) -> int:
        """Cancel the matching jobs that have not ended, and return how many.

        It takes the filters of `list`, and needs at least one. `terminate` is as in `cancel`.
        """
        with joining(self._db):
            return self._to_cancel(filter_to_act_on(self._db, **filters), terminate).run()

    def delete_many(self, **filters: object) -> int:
        """Erase the matching jobs, and those that they have called. Return how many matched.

        It takes the filters of `list`, and needs at least one. If any of the jobs, or of their
        workflows, has not ended, it raises an error and deletes nothing. So it does if `tags` is
        the only filter, and a cron job has those tags.
        """
        with joining(self._db):
            return self._to_delete(filter_to_act_on(self._db, **filters)).run()

    def history(self, job_id: str) -> builtins.list[Attempt]:
        """Return the job's latest 25 attempts, oldest first."""
        with joining(self._db):
            return history.read(self._db, self.get(job_id).id)

    def log(self, job_id: str, attempt: int | None = None) -> str:
        """Return what an attempt has logged and printed so far, by default the latest attempt.

        For a function that has waited, the default is all of its attempts. The log is empty unless
        the task has `keep_log=True`, or the setting `keep_logs` is on.
        """
        attempts = logs.attempts_of(self._db, self.get(job_id), attempt)
        return "".join(logs.read(self._db, job_id, number) for number in attempts)

    def cancel(self, job_id: str, *, terminate: bool = False, workflow: bool = False) -> bool:
        """Cancel a job, its calls and the rest of its chain. Return False if it had ended.

        If the job is running, its task keeps running, but neither its result nor its `self.session`
        is committed. With `terminate`, a prefork worker also stops the task. The id can also be
        that of a later step of a workflow, which is then cancelled when the workflow reaches it.

        With `workflow`, cancel the whole workflow that the id belongs to. That includes the job
        that has called it.
        """
        ids = [check_name(job_id, "the job id")]
        with joining(self._db) as changed:
            if workflow:
                return self._cancel_workflow(job_id, terminate)
            cancelled = self._cancel(ids, "cancelled", running_too=True, terminate=terminate)
            changed.update(cancelled)
            if not cancelled and not steps.is_unreached(self._db, job_id):
                self.get(job_id)
        return bool(cancelled)

    def retry(self, job_id: str) -> None:
        """Run a job again that ended without success.

        Its retry count is reset, its `expires` is dropped, and its workflow continues from it.
        Given any other id of a workflow, this retries the jobs whose failure has stopped that.
        """
        with joining(self._db) as changed:
            if self._backend.chord_members([check_name(job_id, "the job id")]):
                raise TaskQueuesError(
                    f"job {show(job_id)} is a member of a chord that your result_backend has "
                    "given up, so its body would not run; send the chord anew"
                )
            changed.update(self._retrying(partial(retry_workflow, some_id=job_id)))
            if not changed:
                raise TaskQueuesError(
                    f"job {show(job_id)} is {self.get(job_id).state}; only one that ended without "
                    "success can be retried"
                )

    def run_now(self, job_id: str) -> bool:
        """End a job's countdown, eta, back-off or sleep. Return False if it has none.

        Limits and pauses still apply to it.
        """
        with joining(self._db) as changed:
            refuse_if_locked_by_caller(self._db, [check_name(job_id, "the job id")])
            if self._db.transact(partial(run_now, job_id=job_id)):
                changed.add(job_id)
                return True
            self.get(job_id)
        return False

    def emit(
        self, name: str, value: object = None, session: object = None, *, to: str | None = None
    ) -> bool:
        """Send an event to the job with the id `to`, or else emit it for every job.

        Events for one job queue up, and each `wait_for` gets the next. This returns False if that
        job has ended for good. Without `to`, a name's first value stands, and a later call returns
        False. With `session`, the event commits with that transaction.
        """
        work = self._emitting(name, value, to, session)
        if session is None:
            with joining(self._db, or_refuse=True):
                return self._db.transact(work)
        transaction = transaction_on(session, "emit", "await emit_async with it")
        return transact_on(transaction, self._db, work)

    async def emit_async(
        self, name: str, value: object = None, session: object = None, *, to: str | None = None
    ) -> bool:
        """The asyncio version of `emit`. It takes the same sessions as `enqueue_async`."""
        work = self._emitting(name, value, to, session)
        if session is None:
            return await asyncio.to_thread(self._db.transact, work)
        on_transaction = awaiting_on(session, "emit_async")
        return bool(await on_transaction(partial(transact_on, db=self._db, work=work)))

    def _emitting(
        self, name: str, value: object, to: str | None, session: object
    ) -> Callable[[Transaction], bool]:
        what = f"the value of the event {show(check_name(name, 'the name of the event'))}"
        encoded = to_json(value, what, self._settings.max_payload_bytes)
        to = None if to is None else check_name(to, "to, a job's id,")
        if to and session is None:
            note_send(sending_run(), name, {})
        return partial(events.emit, settings=self._settings, name=name, value=encoded, to=to)

    def pause(
        self,
        *,
        task: Task | str | None = None,
        queue: str | None = None,
        dimensions: Dimensions | None = None,
        tags: Tags | None = None,
    ) -> bool:
        """Stop starting the jobs that match all of the given arguments.

        Running jobs finish. The pause lasts until `resume` is given the same arguments. Return
        False if this same pause already exists.
        """
        with joining(self._db):
            return pauses.add(self._db, pause_of(task, queue, dimensions, tags))

    def resume(
        self,
        *,
        task: Task | str | None = None,
        queue: str | None = None,
        dimensions: Dimensions | None = None,
        tags: Tags | None = None,
    ) -> bool:
        """Lift the pause that was given these arguments. Return False if there is none."""
        with joining(self._db):
            return pauses.remove(self._db, pause_of(task, queue, dimensions, tags))

    def _to_retry(self, which: Filter) -> Bulk:
        # A job may have been retried with its workflow in an earlier transaction, and failed again.
        retried = set[str]()

        def act(ids: Sequence[str]) -> int:
            wanted = set(ids) - retried - self._backend.chord_members(ids)
            retried.update(self._retrying(lambda sql: retry(sql, wanted).ids))
            return len(retried.intersection(ids))

        # Somebody has chosen to cancel a job, or to let it expire. So those must be asked for.
        is_any = which.states == STATES and which.ids is None
        failed = (JobState.FAILED, JobState.NO_RESOURCE)
        return Bulk(self._db, which.among(failed if is_any else UNSUCCESSFUL), act)

    def _retrying(self, work: Callable[[Transaction], set[str]]) -> set[str]:
        def retry_and_forget(sql: Transaction) -> set[str]:
            self._backend.note_retried(ids := work(sql))
            return ids

        return self._db.transact(retry_and_forget)

    def _to_delete(self, which: Filter) -> Bulk:
        # A called job may be gone with its caller by the time that its own turn comes.
        def act(ids: Sequence[str]) -> int:
            self._db.transact(partial(erase.jobs, ids=ids))
            return len(ids)

        # Tags alone mean everything of a customer. With more filters, it is only a clean-up.
        is_erasure = which == Filter(tags=which.tags, with_system=which.with_system)
        if is_erasure and which.tags and (crons := crons_tagged(self._db, which.tags)):
            names = [show(cron.name) for cron in crons[:_MOST_CRONS_NAMED]]
            more = f" and {len(crons) - len(names):,} more" if len(crons) > len(names) else ""
            raise TaskQueuesError(
                f"cron jobs have these tags, and would make new jobs: {', '.join(names)}{more}; "
                "remove them first, or give another filter too, such as until"
            )
        return Bulk(self._db, which, act, check=partial(erase.check_ended, self._db))

    def _to_cancel(self, which: Filter, terminate: bool) -> Bulk:
        with_stopping = terminate and not {RUNNING, JobState.CANCELLED}.isdisjoint(which.states)

        def act(ids: Sequence[str]) -> int:
            stopping = runs.stopping_ids(self._db).intersection(ids) if with_stopping else set()
            # If the filter selects only waiting jobs, skip any that has started in the meantime.
            cancelled = self._cancel(ids, "cancelled", RUNNING in which.states, terminate)
            # A called job may have been cancelled with its caller.
            states = report.states(self._db, list(set(ids) - cancelled))
            return len(cancelled | stopping | {k for k, x in states.items() if x == "cancelled"})

        def follow(ids: Sequence[str]) -> int:
            def work(sql: Transaction) -> set[str]:
                locked = search.lock_live(sql, live, ids)
                return cancel(
                    sql, self._settings, locked, "cancelled", running_too=True, terminate=terminate
                )

            return len(self._announce_cancel(self._cancelling(work), ids))

        live = which.among(LIVE)._replace(with_stopping=with_stopping)
        return Bulk(self._db, live, act, follow, partial(refuse_if_locked_by_caller, self._db))

    def _cancel_workflow(self, some_id: str, terminate: bool) -> bool:
        refuse_if_locked_by_caller(self._db, [some_id])
        cancelled = self._cancelling(
            lambda sql: cancel_workflow(
                sql, self._settings, some_id, "cancelled", terminate=terminate
            )
        )
        ids = relatives(self._db, [some_id])
        if len(ids) == 1:
            self.get(some_id)
        return bool(self._announce_cancel(cancelled, ids))

    def _cancelling(self, work: Callable[[Transaction], set[str]]) -> set[str]:
        run = current_run()
        if not (joined.get() and run and run.claim and run.transaction.is_open):
            return self._db.transact(work)
        own = [run.claim.id]

        def unless_own_job(sql: Transaction) -> set[str]:
            was_live, cancelled = live_among(sql, own), work(sql)
            if was_live and not live_among(sql, own):
                raise TaskQueuesError(
                    "this would cancel the running job, whose transaction could then not commit "
                    "the cancel; make the call in transaction.on_commit()"
                )
            return cancelled

        return self._db.transact(unless_own_job)

    def _announce_cancel(self, cancelled: set[str], workflow_ids: Collection[str]) -> set[str]:
        def announce() -> None:
            announce_ready(self._hints, workflow_ids if cancelled else ())
            self._backend.note_cancelled(sorted(cancelled))
            ask_to_check_leases(self._hints, runs.stopping_ids(self._db))

        if joined.get():
            framework.current().after_commit(announce)
        else:
            announce()
        return cancelled

    def _record_revoke(self, job_ids: Sequence[str], terminate: bool) -> None:
        """Cancel jobs for Celery's `revoke`, which affects running jobs only with `terminate`."""
        with joining(self._db) as changed:
            changed |= self._cancel(job_ids, "revoked", running_too=terminate, terminate=terminate)

    def _cancel(
        self, ids: Sequence[str], reason: str, running_too: bool, terminate: bool
    ) -> set[str]:
        refuse_if_locked_by_caller(self._db, ids)
        work = partial(
            cancel,
            settings=self._settings,
            reason=reason,
            running_too=running_too,
            terminate=terminate,
        )
        cancelled = self._cancelling(partial(work, ids=ids))
        # A job that a worker has claimed but not begun may be given back, and must not run then.
        if not running_too and (others := [each for each in ids if each not in cancelled]):
            wait_until_begun(self._db, others)
            cancelled |= self._cancelling(partial(work, ids=others))
        return self._announce_cancel(cancelled, cancelled)


def pause_of(
    task: Task | str | None, queue: str | None, dimensions: Dimensions | None, tags: Tags | None
) -> Pause:
    pause = Pause(
        None if task is None else check_name(getattr(task, "name", task), "task"),
        None if queue is None else check_name(queue, "queue"),
        None if dimensions is None else as_filter(dimensions) or None,
        None if tags is None else check_tags(tags) or None,
    )
    if tags and len(tags) != len(pause.tags or ()):
        raise TaskQueuesError(f"a tag in {show(tags)} is None; that would pause every value of it")
    if not any(pause):
        raise TaskQueuesError("a pause names nothing; give a task, a queue, dimensions or tags")
    if queue in SYSTEM_QUEUES:
        raise TaskQueuesError(f"queue {show(queue)} is the system's own, and cannot be paused")
    return pause


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"there is no job {show(job_id)}: it may be uncommitted, rolled back or pruned, "
        "or a step that its chain has not reached"
    )
