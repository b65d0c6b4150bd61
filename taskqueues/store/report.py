"""Jobs as operators and tests see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import TextClause, text

from taskqueues.db.sql import BY_PROBES, Sql, Statement
from taskqueues.store.flows import IS_GATED
from taskqueues.store.records import Job, JobState, Payload
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.store.transitions import (
    LIVE,
    LIVE_STATE,
    PENDING,
    QUEUED,
    RUNNING,
    WAITING,
    is_in,
)

_SHARED = "id, task, queue, attempts, worker, error, due_at, started_at, slice, expires_at, lost"
_LIVE_ROWS = f"""
    SELECT {_SHARED}, {LIVE_STATE} AS state, CAST(NULL AS timestamptz) AS ended_at,
        deadline_at, resume_at, lease_expires_at, unknown_since
    FROM taskqueues.live_jobs
"""
_ENDED_ROWS = f"""
    SELECT {_SHARED}, state, ended_at, NULL, NULL, NULL, NULL FROM taskqueues.ended_jobs
"""
_JOB = """
    id, job.task, state, nullif(queue, '') AS queue, attempts, worker, error, created_at, due_at,
    started_at, ended_at, coalesce(tags, '{}') AS tags
"""
_ONE = f"""
    FROM ({_LIVE_ROWS} UNION ALL {_ENDED_ROWS}) AS job JOIN taskqueues.payloads USING (id)
    WHERE id = :id
"""
_GET = text(f"SELECT {_JOB} {_ONE}")
_DETAIL = text(f"""
    SELECT {_JOB}, priority, expires_at, lost, slice, deadline_at, resume_at, lease_expires_at,
        unknown_since, CAST(route AS text) AS plan, envelope, body, taskqueues.now() AS now
    {_ONE}
""")

# What needs attention first. Within a state, the order is that of its index.
_ORDERS = {
    RUNNING: "started_at, id",
    JobState.FAILED: "ended_at DESC",
    QUEUED: "queue, priority, queued_at",
    PENDING: "queue, priority, flow, due_at, generation",
    JobState.NO_RESOURCE: "ended_at DESC",
    JobState.EXPIRED: "ended_at DESC",
    JobState.CANCELLED: "ended_at DESC",
    JobState.SUCCEEDED: "ended_at DESC",
}


def _listing(state: JobState) -> TextClause:
    return text(f"""{BY_PROBES}
        SELECT {_JOB} FROM (
            {_LIVE_ROWS if state in LIVE else _ENDED_ROWS} WHERE {is_in(state)}
                AND (:queue IS NULL OR queue = :queue) AND (:task IS NULL OR task = :task)
            ORDER BY {_ORDERS[state]} LIMIT :limit) AS job
        LEFT JOIN taskqueues.payloads USING (id)
    """)


_LISTS = {state: _listing(state) for state in _ORDERS}
_IS_GATED = IS_GATED.format(flow="flow")
_BACKLOG = text(f"""SET LOCAL jit = off;
    WITH part AS (
        SELECT queue, count(*) FILTER (WHERE due_at <= taskqueues.now()) AS pending,
            count(*) FILTER (WHERE due_at > taskqueues.now()) AS delayed, 0 AS queued, 0 AS running,
            min(due_at) FILTER (WHERE due_at <= taskqueues.now() AND NOT {_IS_GATED})
                AS oldest_pending,
            min(due_at) FILTER (WHERE due_at <= taskqueues.now()) AS oldest
        FROM taskqueues.live_jobs WHERE {is_in(PENDING)} GROUP BY queue
        UNION ALL
        SELECT queue, 0, 0, count(*) - count(token), count(token),
            NULL, min(due_at) FILTER (WHERE token IS NULL)
        FROM taskqueues.live_jobs WHERE NOT {is_in(PENDING)} GROUP BY queue)
    SELECT queue, CAST(sum(pending) AS int) AS pending, CAST(sum(delayed) AS int) AS delayed,
        CAST(sum(queued) AS int) AS queued, CAST(sum(running) AS int) AS running,
        min(oldest_pending) AS oldest_pending, min(oldest) AS oldest
    FROM part GROUP BY queue
""")
_FAILURES = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE)
_ENDED_LATELY = text(f"""
    SELECT state, count(*) FROM taskqueues.ended_jobs
    WHERE {is_in(*_FAILURES)} AND ended_at > taskqueues.now() - :seconds * interval '1 second'
    GROUP BY state
""")
_WAITING_CALLS = text(f"""
    SELECT id, job.task, body, CAST(route AS text) AS plan
    FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads USING (id)
    WHERE {is_in(*WAITING)} AND queue <> ALL(:system_queues) ORDER BY generation
""")


@dataclass(frozen=True, kw_only=True)
class Detail(Job):
    priority: int
    expires_at: datetime | None
    lost: int
    slice: int | None
    deadline_at: datetime | None
    resume_at: datetime | None
    lease_expires_at: datetime | None
    unknown_since: datetime | None
    plan: str | None
    envelope: str
    body: str
    now: datetime

    @property
    def payload(self) -> Payload:
        return Payload(self.id, self.task, self.envelope, self.body)


class Backlog(NamedTuple):
    queue: str
    pending: int
    delayed: int
    queued: int
    running: int
    # Of the pending jobs that no limit or pause applies to.
    oldest_pending: datetime | None
    oldest: datetime | None


class WaitingCall(NamedTuple):
    id: str
    task: str
    body: str
    plan: str | None


def get(sql: Sql, job_id: str) -> Job | None:
    return next(iter(_jobs(sql, _GET, id=job_id)), None)


def detail(sql: Sql, job_id: str) -> Detail | None:
    return sql.row(lambda state, **rest: Detail(state=JobState(state), **rest), _DETAIL, id=job_id)


def list_jobs(
    sql: Sql,
    state: JobState | None = None,
    *,
    queue: str | None = None,
    task: str | None = None,
    limit: int,
    offset: int = 0,
) -> list[Job]:
    found: list[Job] = []
    # No index finds a queue's ended jobs, so they are searched for only when asked for by state.
    states = [state] if state else [each for each in _ORDERS if each in LIVE or not queue]
    for each in states:
        if missing := offset + limit - len(found):
            found += _jobs(sql, _LISTS[each], queue=queue, task=task, limit=missing)
    return found[offset:]


def backlog(sql: Sql) -> list[Backlog]:
    """Count the live jobs of each queue. This reads an index entry for every one of them."""
    return sql.rows(Backlog, _BACKLOG)


def failures(sql: Sql, seconds: float) -> dict[str, int]:
    counts = sql.mapping(dict[str, int], _ENDED_LATELY, seconds=seconds)
    return {state.value: counts.get(state, 0) for state in _FAILURES}


def waiting_calls(sql: Sql) -> list[WaitingCall]:
    """Return every waiting job but the system's own, oldest first."""
    return sql.rows(WaitingCall, _WAITING_CALLS, system_queues=list(SYSTEM_QUEUES))


def _jobs(sql: Sql, statement: Statement, **params: object) -> list[Job]:
    return sql.rows(lambda state, **rest: Job(state=JobState(state), **rest), statement, **params)
