"""Reading single jobs and counts of jobs, for `app.jobs`, the dashboard, metrics and tests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import Job, JobState, Payload
from taskqueues.store.flow_control.flows import IS_GATED
from taskqueues.store.lifecycle.transitions import ENDED, LIVE_STATE, PENDING, WAITING, is_in
from taskqueues.store.system import SYSTEM_QUEUES

_SHOWN_RESULT = 5000
_SHARED = """
    id, task, queue, attempts, worker, error, due_at, started_at, slice, expires_at, lost, status,
    result
"""
LIVE_ROWS = f"""
    SELECT {_SHARED}, {LIVE_STATE} AS state, CAST(NULL AS timestamptz) AS ended_at,
        deadline_at, resume_at, greatest(held_until, gathers_until) AS held_until,
        lease_expires_at, unknown_since, resends
    FROM taskqueues.live_jobs
"""
ENDED_ROWS = f"""
    SELECT {_SHARED}, state, ended_at, NULL, NULL, NULL, NULL, NULL, 0 FROM taskqueues.ended_jobs
"""
JOB = """
    id, job.task, state, nullif(queue, '') AS queue, attempts, worker, error, created_at, due_at,
    started_at, ended_at, coalesce(tags, '{}') AS tags
"""
_ONE = f"""
    FROM ({LIVE_ROWS} UNION ALL {ENDED_ROWS}) AS job JOIN taskqueues.payloads USING (id)
    WHERE id = :id
"""
_GET = text(f"SELECT {JOB} {_ONE}")
_DETAIL = text(f"""
    SELECT {JOB}, priority, expires_at, lost, slice, deadline_at, resume_at, lease_expires_at,
        held_until, unknown_since, resends, CAST(route AS text) AS plan, envelope, body,
        taskqueues.now() AS now, status, left(result, {_SHOWN_RESULT}) AS record
    {_ONE}
""")

_STATES = text(f"""{BY_PROBES}
    SELECT id, state FROM ({LIVE_ROWS} UNION ALL {ENDED_ROWS}) AS job WHERE id = ANY(:ids)
""")
_IS_GATED = IS_GATED.format(flow="flow")
_BACKLOG = text(f"""SET LOCAL jit = off;
    WITH part AS (
        SELECT queue, count(*) FILTER (WHERE due_at <= taskqueues.now()) AS pending,
            count(*) FILTER (WHERE due_at > taskqueues.now()) AS delayed, 0 AS queued, 0 AS running,
            min(due_at) FILTER (WHERE due_at <= taskqueues.now() AND NOT {_IS_GATED})
                AS oldest_pending,
            min(due_at) FILTER (WHERE due_at <= taskqueues.now()) AS oldest,
            max(resends) AS resends
        FROM taskqueues.live_jobs WHERE {is_in(PENDING)} GROUP BY queue
        UNION ALL
        SELECT queue, 0, 0, count(*) - count(token), count(token),
            NULL, min(due_at) FILTER (WHERE token IS NULL),
            max(resends) FILTER (WHERE token IS NULL)
        FROM taskqueues.live_jobs WHERE NOT {is_in(PENDING)} GROUP BY queue)
    SELECT queue, CAST(sum(pending) AS int) AS pending, CAST(sum(delayed) AS int) AS delayed,
        CAST(sum(queued) AS int) AS queued, CAST(sum(running) AS int) AS running,
        min(oldest_pending) AS oldest_pending, min(oldest) AS oldest,
        coalesce(max(resends), 0) AS resends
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
_PAYLOADS = text("SELECT id, task, envelope, body FROM taskqueues.payloads WHERE id = ANY(:ids)")


_TALLY = text(f"""SET LOCAL jit = off;
    SELECT task, state, width_bucket(ran, CAST(:bounds AS float8[])) AS run_bucket,
        width_bucket(waited, CAST(:bounds AS float8[])) AS wait_bucket,
        count(*) AS jobs, sum(ran) AS run_seconds, sum(waited) AS wait_seconds
    FROM (
        SELECT task, state,
            CASE WHEN outcome IS NOT NULL THEN date_part('epoch', ended_at - started_at
                + CASE WHEN attempts > 1 THEN coalesce((
                    SELECT sum(earlier.ended_at - earlier.started_at)
                    FROM taskqueues.attempts AS earlier WHERE job_id = id), '0') ELSE '0' END
            ) END AS ran,
            CASE WHEN outcome IS NOT NULL THEN date_part('epoch', started_at - due_at) END AS waited
        FROM taskqueues.ended_jobs
        WHERE {is_in(*ENDED)} AND ended_at > :after AND ended_at <= :until) AS job
    GROUP BY 1, 2, 3, 4
""")


@dataclass(frozen=True, kw_only=True)
class Detail(Job):
    priority: int
    expires_at: datetime | None
    lost: int
    slice: int | None
    deadline_at: datetime | None
    resume_at: datetime | None
    held_until: datetime | None
    lease_expires_at: datetime | None
    unknown_since: datetime | None
    resends: int
    plan: str | None
    envelope: str
    body: str
    now: datetime
    # Celery's state, and the start of its result record.
    status: str | None
    record: str | None

    @property
    def payload(self) -> Payload:
        return Payload(self.id, self.task, self.envelope, self.body)


class QueueCounts(NamedTuple):
    queue: str
    pending: int
    delayed: int
    queued: int
    running: int
    # The earliest due time among the due, pending jobs that no limit or pause applies to.
    oldest_pending: datetime | None
    oldest: datetime | None
    # The most times that the ticket of one of its waiting jobs has vanished from Redis.
    resends: int


class WaitingCall(NamedTuple):
    id: str
    task: str
    body: str
    plan: str | None


class Tally(NamedTuple):
    """A count of ended jobs with the same task, state and histogram buckets.

    The run time is that of all of a job's attempts, and the wait that of its last. Both are None
    for jobs that were not running when they ended.
    """

    task: str
    state: str
    # The buckets of the run time and the wait time: how many of `bounds` are at or below each.
    run_bucket: int | None
    wait_bucket: int | None
    jobs: int
    run_seconds: float | None
    wait_seconds: float | None


def get(sql: Sql, job_id: str) -> Job | None:
    return sql.row(as_job, _GET, id=job_id)


def detail(sql: Sql, job_id: str) -> Detail | None:
    return sql.row(lambda state, **rest: Detail(state=JobState(state), **rest), _DETAIL, id=job_id)


def states(sql: Sql, ids: Sequence[str]) -> dict[str, str]:
    return sql.mapping(dict[str, str], _STATES, ids=list(ids))


def backlog(sql: Sql) -> list[QueueCounts]:
    """Count the live jobs of each queue. This reads an index entry for every one of them."""
    return sql.rows(QueueCounts, _BACKLOG)


def failures(sql: Sql, seconds: float) -> dict[str, int]:
    counts = sql.mapping(dict[str, int], _ENDED_LATELY, seconds=seconds)
    return {state.value: counts.get(state, 0) for state in _FAILURES}


def waiting_calls(sql: Sql) -> list[WaitingCall]:
    """Return every waiting job, oldest first, except those of the library's own tasks."""
    return sql.rows(WaitingCall, _WAITING_CALLS, system_queues=list(SYSTEM_QUEUES))


def as_job(state: str, **fields: Any) -> Job:
    return Job(state=JobState(state), **fields)


def payloads(sql: Sql, ids: Collection[str]) -> list[Payload]:
    return sql.rows(Payload, _PAYLOADS, ids=list(ids)) if ids else []


def ended_between(
    sql: Sql, after: datetime, until: datetime, bounds: Sequence[float]
) -> list[Tally]:
    return sql.rows(Tally, _TALLY, after=after, until=until, bounds=list(bounds))
