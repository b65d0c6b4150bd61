"""Checking whether and how given jobs have ended, as a cron job does for its runs."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model.records import Payload

# A job in neither table has been pruned. It is reported as cancelled at the current time.
_ENDS = text("""
    SELECT id, coalesce(state, 'cancelled') AS state,
        coalesce(ended_at, taskqueues.now()) AS ended_at
    FROM unnest(CAST(:ids AS text[])) AS given (id) LEFT JOIN taskqueues.ended_jobs USING (id)
    WHERE NOT EXISTS (SELECT FROM taskqueues.live_jobs WHERE id = given.id) ORDER BY 3
""")
_LIVE = text(f"{BY_INDEX} SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids)")
_ENDED_BADLY = text("""
    SELECT id, job.task, envelope, body, state, outcome, status, result, tags
    FROM taskqueues.ended_jobs AS job JOIN taskqueues.payloads USING (id)
    WHERE id = ANY(:ids) AND status IN ('FAILURE', 'REVOKED')
""")
_ANY_PAYLOAD = text(f"""{BY_INDEX}
    SELECT id, task, envelope, body FROM taskqueues.payloads WHERE id = ANY(:ids) LIMIT 1
""")


class JobEnd(NamedTuple):
    id: str
    state: str
    ended_at: datetime


class BadEnd(NamedTuple):
    payload: Payload
    state: str
    # None if the job was waiting.
    outcome: str | None
    status: str
    record: str
    tags: dict[str, str] | None


def ends_of(sql: Sql, ids: Sequence[str]) -> list[JobEnd]:
    """Return the state and end time of those of the jobs that have ended, earliest first."""
    return sql.rows(JobEnd, _ENDS, ids=list(ids)) if ids else []


def live_among(sql: Sql, ids: Sequence[str]) -> list[str]:
    return sql.values(str, _LIVE, ids=list(ids)) if ids else []


def bad_ends(sql: Sql, ids: Sequence[str]) -> list[BadEnd]:
    """Return those of the jobs that ended without success and have not been retried since."""
    rows = sql.fetch(_ENDED_BADLY, {"ids": list(ids)}).rows
    return [
        BadEnd(Payload(job_id, task, envelope, body), *end)
        for job_id, task, envelope, body, *end in rows
    ]


def any_payload(sql: Sql, ids: Sequence[str]) -> Payload | None:
    return next(iter(sql.rows(Payload, _ANY_PAYLOAD, ids=list(ids))), None)
