"""Reading an attempt's log.

Workers store logs in the background, so the last lines arrive a moment after the attempt has ended.
"""

import time
from collections.abc import Iterator

from taskqueues.db.outage import retry_during_outage
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Outcome
from taskqueues.model.records import Job
from taskqueues.model.text import show
from taskqueues.store import logs
from taskqueues.store.lifecycle import history
from taskqueues.store.lifecycle.history import KEPT_ATTEMPTS
from taskqueues.store.queries import report

# A worker stores a line within this many seconds.
_DELAY = 2
_READ_PAUSE, _FOLLOW_PAUSE = 0.05, 0.25


def attempts_of(sql: Sql, job: Job, attempt: object) -> list[int]:
    """Validate an attempt's number, and return the attempts whose logs it stands for.

    None means the latest attempt, or 1 if there is none yet. For a function that has waited it
    means all of them, since each has done only a part of the work.
    """
    earlier, latest = history.earlier_outcomes(sql, job.id), max(job.attempts, 1)
    if attempt is None:
        has_waited = Outcome.SUSPENDED in earlier.values()
        return sorted({*(logs.attempts_with_logs(sql, job.id) if has_waited else ()), latest})
    if type(attempt) is int and job.attempts and attempt in (*earlier, latest):
        return [attempt]
    oldest = min([*earlier, latest])
    choice = f"give {oldest} to {job.attempts}" if job.attempts else "it has not been started"
    raise TaskQueuesError(f"job {show(job.id)} has no attempt {show(attempt)}; {choice}")


def read(sql: Sql, job_id: str, attempt: int) -> str:
    """Return an attempt's log. If the attempt has only just ended, wait for its last lines."""
    deadline = time.monotonic() + _DELAY
    excerpt = logs.read(sql, job_id, attempt)
    while not excerpt.is_complete and time.monotonic() < deadline:
        since = logs.seconds_since_end(sql, job_id, attempt)
        if since is None or not 0 <= since < _DELAY:
            break
        time.sleep(_READ_PAUSE)
        # Read the whole log again, because new lines may have caused earlier ones to be trimmed.
        excerpt = logs.read(sql, job_id, attempt)
    return excerpt.text


def follow(sql: Sql, job_id: str, attempt: int, grace: float) -> Iterator[str]:
    """Yield an attempt's log piece by piece as it is stored, like `tail -f`, until it is complete.

    If the worker dies, the log is never marked as complete. So this also stops soon after the
    attempt has ended. It allows `grace` more seconds, for a task that was told to stop and is still
    writing.
    """
    end, deadline = 0, float("inf")

    def look() -> tuple[Job | None, float | None, logs.Excerpt]:
        since = logs.seconds_since_end(sql, job_id, attempt)
        return report.get(sql, job_id), since, logs.read(sql, job_id, attempt, end)

    while True:
        job, since, (text, end, is_complete) = retry_during_outage(look)
        if text:
            yield text
        if is_complete or not job or (job.ended_at and job.attempts < attempt):
            return
        if since is not None and since >= 0:
            deadline = min(deadline, time.monotonic() + _DELAY + (grace if end else 0) - since)
        if time.monotonic() > deadline or job.attempts - attempt >= KEPT_ATTEMPTS:
            return
        time.sleep(_FOLLOW_PAUSE)
