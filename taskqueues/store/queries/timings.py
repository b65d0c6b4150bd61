"""When jobs waited and ran, and what the waiting ones wait for."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.flow_control.flows import FLOW_NOW

# A job that is interrupted or handed back keeps its due time, and so its place in its queue. Its
# wait begins only when its last attempt ended.
_WAITS_FROM = """CASE WHEN attempts > 0 THEN greatest(due_at, (
    SELECT max(earlier.ended_at) FROM taskqueues.attempts AS earlier WHERE job_id = id))
    ELSE due_at END"""
# The seconds for which a job's latest attempt has waited and run, as SQL. A wait is NULL until the
# job is due, and a run is NULL unless the job is running or an attempt has ended it.
LIVE_WAITED = f"""CASE WHEN token IS NOT NULL THEN date_part('epoch', started_at - {_WAITS_FROM})
    WHEN due_at <= taskqueues.now() THEN date_part('epoch', taskqueues.now() - {_WAITS_FROM}) END"""
LIVE_RAN = "CASE WHEN token IS NOT NULL THEN date_part('epoch', taskqueues.now() - started_at) END"
ENDED_WAITED = f"""CASE WHEN outcome IS NOT NULL THEN date_part('epoch', started_at - {_WAITS_FROM})
    WHEN due_at <= ended_at THEN date_part('epoch', ended_at - {_WAITS_FROM}) END"""
ENDED_RAN = "CASE WHEN outcome IS NOT NULL THEN date_part('epoch', ended_at - started_at) END"

_LATEST = text(f"""{BY_PROBES}
    SELECT id, {LIVE_WAITED} AS waited_seconds, {LIVE_RAN} AS ran_seconds
    FROM taskqueues.live_jobs WHERE id = ANY(:ids)
    UNION ALL
    SELECT id, {ENDED_WAITED}, {ENDED_RAN} FROM taskqueues.ended_jobs WHERE id = ANY(:ids)
""")
_WAITING = text(f"""{BY_PROBES}
    SELECT id, flow_now AS flow, greatest(due_at, resume_at) > taskqueues.now() AS is_delayed,
        job.error IS NOT NULL AND NOT is_waking AS has_failed,
        coalesce(gathers_until > taskqueues.now(), false) AS is_gathering,
        ARRAY(
            SELECT ARRAY[kind, name] FROM taskqueues.saved
            WHERE job_id = job.id AND ended_at IS NULL AND saved.error IS NULL AND is_awaited
            ORDER BY number) AS open_parts,
        ARRAY(SELECT target FROM taskqueues.awaited WHERE job_id = job.id ORDER BY 1) AS targets
    FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id), {FLOW_NOW}
    WHERE id = ANY(:ids) AND token IS NULL
""")
_ATTEMPTS = text(f"""{BY_PROBES}
    SELECT job_id, due_at, started_at, ended_at, worker, outcome FROM (
        SELECT job_id, number, due_at, started_at, ended_at, worker, outcome
        FROM taskqueues.attempts WHERE job_id = ANY(:ids)
        UNION ALL
        SELECT id, attempts, due_at, started_at, NULL, worker, NULL
        FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND token IS NOT NULL
        UNION ALL
        SELECT id, attempts + 1, due_at, NULL, NULL, NULL, NULL FROM taskqueues.live_jobs
        WHERE id = ANY(:ids) AND token IS NULL AND due_at <= taskqueues.now()
        UNION ALL
        SELECT id, attempts + CAST(outcome IS NULL AS int), due_at,
            CASE WHEN outcome IS NOT NULL THEN started_at END, ended_at,
            CASE WHEN outcome IS NOT NULL THEN worker END, outcome
        FROM taskqueues.ended_jobs WHERE id = ANY(:ids)) AS attempt
    ORDER BY number
""")


class Latest(NamedTuple):
    id: str
    waited_seconds: float | None
    ran_seconds: float | None


class Waiting(NamedTuple):
    id: str
    flow: str
    is_delayed: bool
    has_failed: bool
    is_gathering: bool
    # The kind and the name of each part of a function that has no outcome yet.
    open_parts: list[list[str]]
    targets: list[str]


class TimedAttempt(NamedTuple):
    """An attempt, or with no `started_at`, a wait that has not led to one."""

    # None for an attempt that was stored before 0.4.0.
    due_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    worker: str | None
    outcome: str | None


def latest(sql: Sql, ids: Collection[str]) -> dict[str, Latest]:
    return {row.id: row for row in sql.rows(Latest, _LATEST, ids=list(ids))}


def waiting(sql: Sql, ids: Collection[str]) -> list[Waiting]:
    """Describe those of the jobs that are pending or queued."""
    return sql.rows(Waiting, _WAITING, ids=list(ids))


def attempts(sql: Sql, ids: Collection[str]) -> dict[str, list[TimedAttempt]]:
    """Return each job's attempts, oldest first."""
    found = defaultdict(list)
    for job_id, *row in sql.fetch(_ATTEMPTS, {"ids": list(ids)}).rows:
        found[job_id].append(TimedAttempt(*row))
    return dict(found)
