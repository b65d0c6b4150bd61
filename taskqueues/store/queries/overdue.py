"""Queries for jobs that have been running, or waiting for an event, for a long time."""

from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.saved import EVENT
from taskqueues.store.lifecycle.transitions import RUNNING, is_in
from taskqueues.store.system import SYSTEM_QUEUES

_MOST_EVENTS = 100
_IS_OLD = "started_at < taskqueues.now() - :seconds * interval '1 second'"
_AGE = "date_part('epoch', taskqueues.now() - started_at)"

_RUNNING = text(f"""SET LOCAL jit = off;
    SELECT task, (array_agg(id ORDER BY started_at))[1] AS id,
        (array_agg(worker ORDER BY started_at))[1] AS worker,
        array_agg({_AGE} ORDER BY started_at) AS seconds
    FROM taskqueues.live_jobs
    WHERE {is_in(RUNNING)} AND {_IS_OLD} AND queue <> ALL(:system)
        AND (CAST(:id AS text) IS NULL OR id = :id)
    GROUP BY task
""")
_WAITING = text(f"""SET LOCAL jit = off;
    SELECT substr(awaited.target, {len(EVENT) + 1}) AS event, count(*) AS jobs,
        (array_agg(job_id ORDER BY started_at))[1] AS id, max({_AGE}) AS seconds
    FROM taskqueues.awaited JOIN taskqueues.saved USING (job_id, name)
    WHERE awaited.target ^@ '{EVENT}' AND ended_at IS NULL AND {_IS_OLD}
        AND (CAST(:id AS text) IS NULL OR job_id = :id)
        AND EXISTS (SELECT FROM taskqueues.live_jobs WHERE id = job_id)
    GROUP BY 1 ORDER BY 4 DESC LIMIT {_MOST_EVENTS}
""")


class Running(NamedTuple):
    task: str
    # Of the job that has run longest.
    id: str
    worker: str
    # Of each job, the longest first.
    seconds: list[float]


class Waiting(NamedTuple):
    event: str
    jobs: int
    # Of the job that has waited longest.
    id: str
    seconds: float


def running_over(sql: Sql, seconds: float, job_id: str | None) -> list[Running]:
    return sql.rows(Running, _RUNNING, seconds=seconds, id=job_id, system=list(SYSTEM_QUEUES))


def waiting_over(sql: Sql, seconds: float, job_id: str | None) -> list[Waiting]:
    return sql.rows(Waiting, _WAITING, seconds=seconds, id=job_id)
