"""The gateway's queries. It keeps no state between requests, so it looks everything up."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store import results
from taskqueues.store.lifecycle.transitions import RUNNING, is_in
from taskqueues.store.queries.runs import IS_STOPPING

_ATTEMPT = Prepared(
    "remote_attempt",
    """
    SELECT found.*, task, priority FROM (
        SELECT worker, attempts AS number, devices, NULL AS outcome FROM taskqueues.live_jobs
        WHERE id = :id AND token = :token
        UNION ALL
        SELECT worker, attempts, devices, outcome FROM taskqueues.ended_jobs
        WHERE id = :id AND attempt_token = :token
        UNION ALL
        SELECT worker, number, devices, outcome FROM taskqueues.attempts
        WHERE job_id = :id AND token = :token
        LIMIT 1) AS found, taskqueues.payloads WHERE id = :id
    """,
    BY_PROBES,
    id="text",
    token="uuid",
)
_HELD = text(f"""
    SELECT queue, devices FROM taskqueues.live_jobs WHERE {is_in(RUNNING)} AND worker = :worker
    UNION ALL
    SELECT queue, devices FROM taskqueues.ended_jobs WHERE {IS_STOPPING} AND worker = :worker
""")
_HAS_TAGS = "coalesce(tags @> CAST(:tags AS jsonb), false)"
# A workflow step that has no job yet has no tags. It is visible if all of its workflow's jobs are.
_VISIBLE = text(f"""{BY_PROBES}
    SELECT id FROM unnest(CAST(:ids AS text[])) AS wanted (id) WHERE coalesce(
        (SELECT {_HAS_TAGS} FROM taskqueues.payloads WHERE id = wanted.id),
        (SELECT bool_and({_HAS_TAGS}) FROM taskqueues.steps JOIN taskqueues.payloads USING (id)
        WHERE workflow_id = (SELECT workflow_id FROM taskqueues.steps WHERE id = wanted.id)))
""")
_ANY_FOREIGN = text(f"""{BY_PROBES}
    SELECT 1 FROM taskqueues.payloads WHERE id = ANY(:ids) AND NOT {_HAS_TAGS} LIMIT 1
""")
_ENDED = text(f"""{BY_PROBES}
    SELECT wanted.id FROM unnest(CAST(:ids AS text[])) AS wanted (id) {results.LOOK_UP}
    WHERE ended.id IS NOT NULL OR {results.STATUS} = ANY(:ready)
""")
_COUNT_SAVED = text("SELECT count(*) FROM taskqueues.saved WHERE job_id = :id")
_LOG_LENGTH = text("""
    SELECT start + size FROM taskqueues.log_chunks WHERE job_id = :id AND attempt = :number
    ORDER BY start DESC LIMIT 1
""")


class RecordedAttempt(NamedTuple):
    worker: str
    number: int
    devices: dict[str, list[str]] | None
    # None while the attempt is running.
    outcome: str | None
    task: str
    priority: int


class HeldUnits(NamedTuple):
    queue: str
    devices: dict[str, list[str]] | None


def attempt(sql: Sql, job_id: str, token: str) -> RecordedAttempt | None:
    return sql.row(RecordedAttempt, _ATTEMPT, id=job_id, token=token)


def held_by(sql: Sql, worker: str) -> list[HeldUnits]:
    """Return the queue and the device units of each job that the worker is running.

    This includes cancelled jobs whose tasks have not stopped yet.
    """
    return sql.rows(HeldUnits, _HELD, worker=worker)


def visible(sql: Sql, ids: Collection[str], tags: Mapping[str, str]) -> set[str]:
    """Return the ids of the jobs and steps that have all of the tags."""
    return set(sql.values(str, _VISIBLE, ids=list(ids), tags=json.dumps(tags)))


def any_foreign(sql: Sql, ids: Collection[str], tags: Mapping[str, str]) -> bool:
    """Return whether any of these jobs lacks one of the tags."""
    return bool(sql.execute(_ANY_FOREIGN, ids=list(ids), tags=json.dumps(tags)))


def ended(sql: Sql, ids: Collection[str]) -> set[str]:
    """Return the ids of the jobs that have ended, and of the steps that have a result."""
    return set(sql.values(str, _ENDED, ids=list(ids), ready=list(results.READY)))


def count_saved(sql: Sql, job_id: str) -> int:
    return sql.value(int, _COUNT_SAVED, id=job_id) or 0


def log_length(sql: Sql, job_id: str, number: int) -> int:
    return sql.value(int, _LOG_LENGTH, id=job_id, number=number) or 0
