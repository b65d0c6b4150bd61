"""Deciding from an outcome whether a job ends or runs again, and after what delay. No I/O.

A job has two counters. `lost` counts the deliveries that the job itself may have ruined, as by
crashing its process. The job fails when that reaches `max_lost_deliveries`. `setbacks` counts the
requeues that were not its fault, such as a worker's shutdown. Setbacks lengthen the backoff.
"""

import random
from typing import NamedTuple

from taskqueues.model import error_results
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import JobState, Result
from taskqueues.settings import Settings
from taskqueues.store.system import SYSTEM_QUEUES

# These outcomes always end the job, whatever its history.
FINAL = {
    Outcome.SUCCEEDED: JobState.SUCCEEDED,
    Outcome.FAILED: JobState.FAILED,
    Outcome.CANCELLED: JobState.CANCELLED,
    Outcome.EXPIRED: JobState.EXPIRED,
    Outcome.NO_RESOURCE: JobState.NO_RESOURCE,
}

_LONGEST_BACK_OFF = 30


class JobCounters(NamedTuple):
    """A live job's state and its counts of earlier trouble, which decide what happens next."""

    id: str
    task: str
    queue: str
    running: bool
    in_company: bool
    lost: int
    setbacks: int
    # For how many seconds workers have been returning the job because they lack its task.
    unknown_for: float
    # The task's own `max_lost_deliveries`, if it overrides the setting.
    max_lost: int | None = None


class End(NamedTuple):
    """The decision that a job ends."""

    ending: Ending
    state: JobState
    result: Result
    # What to add to the job's count of lost deliveries: 0 or 1.
    lost: int = 0


class Again(NamedTuple):
    """The decision that a job becomes pending again, to run after `delay` seconds."""

    ending: Ending
    delay: float = 0
    lost: int = 0
    # If true, the job keeps its position in its queue. If false, it goes to the back.
    keeps_place: bool = True
    # True if the task chose to stop and continue later. The job's setbacks are then reset and its
    # `expires` is dropped, so that half-done work cannot expire.
    is_free: bool = False


def end_of(ending: Ending) -> End:
    state, reason = FINAL[ending.outcome], ending.error or ""
    revoked = state in (JobState.CANCELLED, JobState.EXPIRED)
    result = ending.result or (
        error_results.revoked(reason) if revoked else error_results.failure(reason)
    )
    return End(ending, state, result)


def decide(ending: Ending, job: JobCounters, settings: Settings) -> End | Again:
    outcome = ending.outcome
    if outcome in FINAL:
        return end_of(ending)
    if ending.successor:
        return Again(ending)
    if outcome == Outcome.UNKNOWN_TASK:
        return _after_unknown_task(ending, job, settings)
    if outcome == Outcome.HANDED_BACK:
        return Again(ending, is_free=True)
    # `again.py` works out the delay from the job's wait.
    if outcome == Outcome.SUSPENDED:
        return Again(ending, keeps_place=False, is_free=True)
    # `max_lost_deliveries=1` means that the task must never start twice. So even an interruption
    # that is not the job's fault counts as a loss.
    if job.max_lost == 1 and job.running and outcome in (Outcome.LOST, Outcome.INTERRUPTED):
        return _after_loss(ending, job, settings)
    # Count a lost delivery only against a job that is known to have started. One that was never
    # claimed has not. One that was lost together with others may not have, or may be innocent: it
    # is kept apart from them, so that a later loss shows which job is the cause.
    began = job.running and not job.in_company
    if outcome == Outcome.UNREADABLE or (outcome == Outcome.LOST and began):
        return _after_loss(ending, job, settings)
    return Again(ending, _back_off(job.setbacks), keeps_place=outcome != Outcome.REQUEUED)


def _after_loss(ending: Ending, job: JobCounters, settings: Settings) -> End | Again:
    lost = job.lost + 1
    # The library's own tasks are retried without limit.
    if lost < (job.max_lost or settings.max_lost_deliveries) or job.queue in SYSTEM_QUEUES:
        return Again(ending, _back_off(lost), lost=1)
    reason = f"gave up after {lost} lost deliveries; the last time, {ending.error}"
    return End(
        ending._replace(error=reason), JobState.FAILED, error_results.failure(reason), lost=1
    )


def _after_unknown_task(ending: Ending, job: JobCounters, settings: Settings) -> End | Again:
    """Requeue the job with growing delays, since a deploy that adds its task may be under way.

    After `unknown_task_seconds`, fail it with Celery's `NotRegistered`.
    """
    if job.unknown_for >= settings.unknown_task_seconds:
        result = error_results.of_exception(
            "FAILURE", "celery.exceptions", "NotRegistered", [job.task]
        )
        # If the job was claimed, the worker has the Celery task but lacks the function behind it,
        # as can happen with Django's Tasks API. The worker's error names that function.
        reason = f"NotRegistered: {ending.error if job.running else repr(job.task)}"
        return End(ending._replace(error=reason), JobState.FAILED, result)
    # The first time, requeue at once. The relay then routes the job to a worker that has the task,
    # if there is one (see `model/detours.py`).
    if not job.unknown_for:
        return Again(ending)
    return Again(ending, min(max(job.unknown_for / 20, 0.5), _LONGEST_BACK_OFF))


def _back_off(times: int) -> float:
    """Return a delay in seconds: 0 if `times` is 0, about 0.5 if it is 1, and then doubling."""
    longest = min(0.25 * 2.0 ** min(times, 16), _LONGEST_BACK_OFF) if times else 0
    return longest * random.uniform(0.75, 1)
