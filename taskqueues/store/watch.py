"""Following jobs from outside, as a cron job follows its runs."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, text

from taskqueues.parts import Outbox
from taskqueues.store.end import end_jobs
from taskqueues.store.records import JobState

# A job that is gone was pruned, and counts as cancelled just now.
_ENDS = text("""
    SELECT id, coalesce(state, 'cancelled') AS state,
        coalesce(ended_at, taskqueues.now()) AS ended_at
    FROM unnest(CAST(:ids AS text[])) AS given (id) LEFT JOIN taskqueues.jobs USING (id)
    WHERE state IS NULL OR ended_at IS NOT NULL ORDER BY 3
""")
_LOCK_UNSTARTED = text("""
    SELECT id FROM taskqueues.jobs
    WHERE id = ANY(:ids) AND attempts = 0 AND ended_at IS NULL FOR UPDATE SKIP LOCKED
""")


def ends_of(connection: Connection, ids: list[str]) -> Sequence[Row[Any]]:
    """Return (id, state, ended_at) of those of the jobs that have ended, earliest first."""
    return connection.execute(_ENDS, {"ids": ids}).all() if ids else []


def expire_unstarted(
    outbox: Outbox, connection: Connection, ids: list[str], reason: str
) -> Sequence[str]:
    """Expire those of the jobs that wait for their first attempt, and return their ids."""
    idle = connection.scalars(_LOCK_UNSTARTED, {"ids": ids}).all() if ids else []
    if idle:
        end_jobs(outbox, connection, idle, JobState.EXPIRED, reason)
    return idle
