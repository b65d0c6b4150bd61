"""Renewing remote attempts' leases, and ending those that have run past their time limit."""

import json
from collections.abc import Iterable, Mapping

from celery import Celery
from celery.utils.time import rate

from taskqueues.gateway.bodies import MAX_ATTEMPTS_IN_A_CLAIM
from taskqueues.gateway.context import Context
from taskqueues.matching.bots import note_still_there
from taskqueues.model import error_results
from taskqueues.model.attempts import Delivery, Ending, Lease, Outcome
from taskqueues.model.grants import Grant
from taskqueues.model.remote import attempt_name, read_attempt_name
from taskqueues.store.queries import remote
from taskqueues.store.queries.remote import Running


def renew(
    context: Context, grant: Grant, waits: Mapping[str, float], *, draining: bool
) -> dict[str, Lease]:
    """Renew those of the attempts that are this token's, and return their leases by name.

    `waits` has their names, each with the seconds for which it has waited for a process to start.
    """
    wanted = set(filter(None, map(read_attempt_name, waits)))
    found = remote.running(context.db, {job_id for job_id, _ in wanted})
    own = [each for each in found if (each.id, each.token) in wanted and grant.owns(each.worker)]
    _end_overdue(context, own, waits)
    leases = context.servers.renew(list(map(_delivery_of, own)), stopping=draining)
    for bot_id in {each.worker for each in own}:
        note_still_there(context.db, context.settings, bot_id, draining=draining)
    return {attempt_name(job_id, token): lease for (token, job_id), lease in leases.items()}


def time_limit_of(app: Celery, task: str, envelope: str | None) -> float | None:
    [own, *_] = (envelope and json.loads(envelope)["headers"].get("timelimit")) or [None]
    limit = own or getattr(app.tasks.get(task), "time_limit", None) or app.conf.task_time_limit
    return float(limit) if limit else None


def _end_overdue(context: Context, attempts: Iterable[Running], waits: Mapping[str, float]) -> None:
    """Fail the attempts that are still being renewed a whole lease after they were seen overdue.

    The first sight proves nothing: the task may have ended in time, while no gateway was up.
    """
    for each in attempts:
        limit = time_limit_of(context.app, each.task, each.envelope)
        waited = waits.get(attempt_name(each.id, each.token), 0)
        if not (limit and each.seconds and each.seconds > limit + _spare(context, each, waited)):
            continue
        first_seen = context.overdue.setdefault((each.id, each.token), each.seconds)
        if each.seconds - first_seen >= context.settings.lease_seconds:
            reason = f"TimeLimitExceeded({limit:g}): its remote worker did not stop it"
            result = error_results.of_exception(
                "FAILURE", "billiard.exceptions", "TimeLimitExceeded", [limit]
            )
            ending = Ending(each.id, Outcome.FAILED, reason, result)
            context.servers.settle(_delivery_of(each), [ending])


def _spare(context: Context, attempt: Running, waited: float) -> float:
    """A worker's clock starts after the claim, and after any wait for a `rate_limit` or a process.

    Its word on the latter counts only up to the time that a process may take to start.
    """
    per_second = rate(getattr(context.app.tasks.get(attempt.task), "rate_limit", None))
    for_rate = MAX_ATTEMPTS_IN_A_CLAIM / per_second if per_second else 0
    for_process: float = min(waited, context.app.conf.worker_proc_alive_timeout)
    return context.settings.stop_grace_seconds + for_rate + for_process


def _delivery_of(attempt: Running) -> Delivery:
    return Delivery([attempt.id], attempt.token, attempt.worker)
