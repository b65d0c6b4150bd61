"""Which tasks take batches, and the jobs that are *gathering*: waiting for a batch to fill.

A gathering job is queued, so it has had its turn and has reserved its place in its limits. But it
has no ticket in Redis yet. `relay/publishing/batches.py` decides when it gets one.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Double, SmallInteger, Table, text

from taskqueues.db.schema import Name, metadata
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.batching import MOST_BYTES, Batching
from taskqueues.model.records import Taken
from taskqueues.store.lifecycle.transitions import PENDING, is_in

batch_tasks = Table(
    "batch_tasks",
    metadata,
    Column("task", Name, primary_key=True),
    Column("size", SmallInteger, nullable=False),
    Column("wait", Double, nullable=False),
)

# For a row of `live_jobs`: the size of its task's batches, or 1.
BATCH_SIZE = "coalesce((SELECT size FROM taskqueues.batch_tasks WHERE task = live_jobs.task), 1)"
# `num_nonnulls(queued_at) = 1` means `queued_at IS NOT NULL`. Written this way, it keeps the
# planner from choosing the large index of all queued jobs.
IS_GATHERING = "gathers_until IS NOT NULL AND token IS NULL AND num_nonnulls(queued_at) = 1"

_DECLARE = text("""
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(:given) AS given (task text, size int, wait float8)),
    dropped AS (
        DELETE FROM taskqueues.batch_tasks
        WHERE task = ANY(:known) AND task NOT IN (SELECT task FROM given))
    INSERT INTO taskqueues.batch_tasks SELECT * FROM given
    ON CONFLICT (task) DO UPDATE SET size = excluded.size, wait = excluded.wait
""")
_IS_BATCHED = text("SELECT 1 FROM taskqueues.batch_tasks WHERE task = :task")

_GATHER = text(f"""{BY_PROBES} SET LOCAL synchronous_commit = off;
    UPDATE taskqueues.live_jobs AS job
    SET gathers_until = taskqueues.now() + given.seconds * interval '1 second'
    FROM unnest(CAST(:ids AS text[]), CAST(:seconds AS float8[])) AS given (id, seconds)
    WHERE job.id = given.id AND job.id IN (
        SELECT id FROM taskqueues.live_jobs WHERE id = given.id AND token IS NULL
        FOR UPDATE SKIP LOCKED)
""")

# A batch can hold no more if its jobs fill a concurrency limit. If the limit is for one key, other
# keys' jobs could still join, so that counts only if the limit is holding jobs back.
_GATHERINGS = text(f"""{BY_PROBES}
    WITH flows AS MATERIALIZED (
        SELECT queue, priority, task, flow, count(*) AS jobs, sum(bytes) AS bytes,
            min(gathers_until) AS until
        FROM taskqueues.live_jobs WHERE {IS_GATHERING} GROUP BY 1, 2, 3, 4)
    SELECT queue, priority, task, size, CASE
        WHEN sum(jobs) >= size OR sum(bytes) >= {MOST_BYTES} OR bool_or(is_at_limit) THEN 0
        ELSE date_part('epoch', min(until) - taskqueues.now()) END AS wait
    FROM (
        SELECT *, {BATCH_SIZE} AS size, EXISTS (
            SELECT FROM taskqueues.buckets_of(flow) AS bucket,
                taskqueues.room_in(name, key, taskqueues.now())
            WHERE concurrency <= (
                    SELECT sum(jobs) FROM flows AS other, taskqueues.buckets_of(other.flow) AS its
                    WHERE its = bucket)
                AND (key = '' OR EXISTS (
                    SELECT FROM taskqueues.live_jobs AS next
                    WHERE {is_in(PENDING)} AND due_at <= taskqueues.now()
                        AND (next.queue, next.priority, next.flow)
                            = (live_jobs.queue, live_jobs.priority, live_jobs.flow)))
        ) AS is_at_limit FROM flows AS live_jobs) AS gathered
    GROUP BY queue, priority, task, size
""")


class Gathering(NamedTuple):
    """The gathering jobs of one task, queue and priority."""

    queue: str
    priority: int
    task: str
    size: int
    # Seconds until their batch must go. It is 0 if the batch can hold no more.
    wait: float


def declare(sql: Sql, by_task: Mapping[str, Batching | None]) -> None:
    given = [{"task": task, **each._asdict()} for task, each in by_task.items() if each]
    sql.execute(_DECLARE, given=json.dumps(given), known=list(by_task))


def is_batched(sql: Sql, task: str) -> bool:
    return bool(sql.execute(_IS_BATCHED, task=task))


def gather(sql: Sql, jobs: Sequence[Taken]) -> None:
    """Let these queued jobs wait for others, each for its `wait_left`."""
    sql.execute(_GATHER, ids=[job.id for job in jobs], seconds=[job.wait_left for job in jobs])


def gatherings(sql: Sql) -> list[Gathering]:
    return sql.rows(Gathering, _GATHERINGS)
