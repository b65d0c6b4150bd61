"""Statements on the queued jobs whose messages are in a detour. See `model/detours.py`."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import FAILURES
from taskqueues.model.detours import Detour
from taskqueues.model.records import Lane
from taskqueues.store.lifecycle.transitions import PUT_BACK, QUEUED, is_in

_NOTE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs AS job SET detour = given.detour
    FROM unnest(CAST(:ids AS text[]), CAST(:detours AS text[])) AS given (id, detour)
    WHERE job.id = given.id AND job.id IN (
        SELECT id FROM taskqueues.live_jobs WHERE id = given.id AND {is_in(QUEUED)}
        FOR UPDATE SKIP LOCKED)
""")

# `num_nonnulls(queued_at) = 1` means `queued_at IS NOT NULL`. Written this way, it keeps the
# planner from choosing the large index of all queued jobs over the small index of detours.
_IN_USE = text(f"""{BY_PROBES}
    SELECT DISTINCT detour AS queue, priority FROM taskqueues.live_jobs
    WHERE detour IS NOT NULL AND token IS NULL AND num_nonnulls(queued_at) = 1
""")

_RECALL = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET queued_at = NULL, detour = NULL
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs WHERE detour = ANY(:detours) AND {PUT_BACK.guard}
        FOR UPDATE SKIP LOCKED))
    RETURNING queue
""")

# NOT EXISTS skips a job that failed because a job that it called failed, or because its wait for an
# event timed out. Neither is the bot's fault, so the job need not avoid that bot.
_FAILED_ON = text(f"""{BY_PROBES}
    SELECT job.id, attempt.worker, CAST(attempt.devices AS text) AS units
    FROM taskqueues.live_jobs AS job
        JOIN taskqueues.attempts AS attempt ON job_id = job.id AND number = job.attempts
    WHERE job.id = ANY(:ids) AND outcome = ANY(:failures)
        AND detour_spent IS DISTINCT FROM job.attempts
        AND NOT EXISTS (
            SELECT FROM taskqueues.saved
            WHERE saved.job_id = job.id AND saved.ended_at IS NULL AND saved.error IS NOT NULL)
""")

_RECALL_OVERDUE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET queued_at = NULL, detour = NULL, detour_spent = attempts
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs WHERE detour = ANY(:detours) AND {PUT_BACK.guard}
            AND queued_at + least(:seconds * interval '1 second', (deadline_at - queued_at) / 2)
                < taskqueues.now()
        FOR UPDATE SKIP LOCKED))
    RETURNING queue
""")

_OF_JOB = text(f"SELECT detour FROM taskqueues.live_jobs WHERE id = :id AND {is_in(QUEUED)}")


class FailedOn(NamedTuple):
    id: str
    worker: str
    # The device units that the attempt used, in the JSON form of `Detour.units`.
    units: str | None


def failed_on(sql: Sql, ids: Collection[str]) -> list[FailedOn]:
    """Return the worker and the units of each job's last attempt, if that failed or was lost."""
    failures = [outcome.value for outcome in FAILURES]
    return sql.rows(FailedOn, _FAILED_ON, ids=list(ids), failures=failures) if ids else []


def of_job(sql: Sql, job_id: str) -> Detour | None:
    name = sql.value(str, _OF_JOB, id=job_id)
    return Detour.named(name) if name else None


def note(sql: Sql, by_id: Mapping[str, str]) -> None:
    """Record which detour each job is being published to. `by_id` maps job ids to detours."""
    if by_id:
        sql.execute(_NOTE, ids=list(by_id), detours=list(by_id.values()))


def in_use(sql: Sql) -> list[Lane]:
    """Return each detour and priority that has jobs, as a `Lane` named after the detour."""
    return sql.rows(Lane, _IN_USE)


def recall(sql: Sql, detours: Collection[str]) -> None:
    """Make the jobs in these detours pending again, so that a relay publishes them afresh."""
    sql.wake_relays(set(sql.values(str, _RECALL, detours=list(detours))))


def recall_overdue(sql: Sql, detours: Collection[str], seconds: float) -> None:
    """Requeue the jobs that have waited too long in these detours, for any bot to take.

    Too long is `seconds`, or half of the time that the job had until its deadline, if that is less.
    """
    if detours:
        queues = sql.values(str, _RECALL_OVERDUE, detours=list(detours), seconds=seconds)
        sql.wake_relays(set(queues))
