"""Queries on the tasks that are executing right now.

That includes cancelled jobs whose tasks have not returned yet. Those are called *stopping*.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.lifecycle.transitions import RUNNING, is_in

IS_STOPPING = "runs_until > taskqueues.now()"

_RUNS = f"""(
    SELECT id, task, queue, worker, started_at, devices, token, false AS stopping,
        worker_stopping AS draining
    FROM taskqueues.live_jobs WHERE {is_in(RUNNING)}
    UNION ALL
    SELECT id, task, queue, worker, started_at, devices, attempt_token, true, false
    FROM taskqueues.ended_jobs WHERE {IS_STOPPING}) AS run
"""
_COLUMNS = "id, task, started_at, coalesce(devices, '{}') AS devices, stopping, draining"
_OF_JOB = text(f"SELECT {_COLUMNS} FROM {_RUNS} WHERE id = :id")
_OF_WORKER = text(f"""
    SELECT {_COLUMNS} FROM {_RUNS} WHERE worker = :worker
    ORDER BY devices IS NULL, started_at, id LIMIT :limit
""")
_COUNTS = text(f"""
    SELECT worker, count(*) FILTER (WHERE NOT stopping), count(*) FILTER (WHERE stopping)
    FROM {_RUNS} WHERE worker = ANY(:workers) GROUP BY 1
""")
_DELIVERIES = text(f"""{BY_PROBES}
    SELECT worker, queue, count(DISTINCT token) FROM {_RUNS}
    WHERE queue = ANY(:queues) GROUP BY 1, 2
""")
_LONGEST = text(f"""
    SELECT id, task, worker, date_part('epoch', taskqueues.now() - started_at) AS seconds,
        count(*) OVER () AS of_all
    FROM {_RUNS} WHERE worker = ANY(:workers) ORDER BY started_at, id LIMIT :limit
""")
# Jobs that were claimed together have one token, and take up one place unless they share a process.
_PLACES_IN_USE = "count(DISTINCT CASE WHEN shares_process THEN id ELSE CAST(token AS text) END)"
PLACES_BY_WORKER = f"""
    SELECT worker AS node, {_PLACES_IN_USE} AS in_use FROM taskqueues.live_jobs
    WHERE {is_in(RUNNING)} GROUP BY worker
"""
_PLACES_BY_QUEUE = text(f"""
    SELECT queue, {_PLACES_IN_USE} FROM taskqueues.live_jobs WHERE {is_in(RUNNING)} GROUP BY queue
""")
_STOPPING = text(f"SELECT id FROM taskqueues.ended_jobs WHERE {IS_STOPPING}")


class RunningAttempt(NamedTuple):
    id: str
    task: str
    started_at: datetime
    devices: dict[str, list[str]]
    stopping: bool
    # True if the worker is shutting down, and is waiting for this attempt to finish.
    draining: bool


class LongRun(NamedTuple):
    id: str
    task: str
    worker: str
    seconds: float
    # How many jobs the workers are running, including those that were not returned.
    of_all: int


def longest_on(sql: Sql, workers: Collection[str], limit: int) -> list[LongRun]:
    """Return the attempts that these workers have been running for longest."""
    return sql.rows(LongRun, _LONGEST, workers=list(workers), limit=limit)


def of_job(sql: Sql, job_id: str) -> RunningAttempt | None:
    return sql.row(RunningAttempt, _OF_JOB, id=job_id)


def of_worker(sql: Sql, worker: str, limit: int | None = None) -> list[RunningAttempt]:
    """Return a worker's running attempts, with those that hold device units first."""
    return sql.rows(RunningAttempt, _OF_WORKER, worker=worker, limit=limit)


def count_by_worker(sql: Sql, workers: Collection[str]) -> dict[str, tuple[int, int]]:
    """Count each worker's running jobs, and its stopping ones."""
    rows = sql.fetch(_COUNTS, {"workers": list(workers)}).rows if workers else ()
    return {worker: (running, stopping) for worker, running, stopping in rows}


def deliveries_by_worker(sql: Sql, queues: Collection[str]) -> list[tuple[str, str, int]]:
    """Count the deliveries that each worker is running from each of the queues."""
    rows = sql.fetch(_DELIVERIES, {"queues": list(queues)}).rows if queues else ()
    return [(worker, queue, count) for worker, queue, count in rows]


def stopping_ids(sql: Sql) -> set[str]:
    return set(sql.values(str, _STOPPING))


def places_by_queue(sql: Sql) -> dict[str, int]:
    return sql.mapping(dict[str, int], _PLACES_BY_QUEUE)
