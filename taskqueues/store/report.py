"""Jobs as operators see them."""

from typing import Any

from sqlalchemy import text

from taskqueues.db.engine import BY_INDEX, Database, Rows
from taskqueues.jobs import JOB_COLUMNS
from taskqueues.store.end import request_of
from taskqueues.store.records import JobState

# What needs attention first. Within a state, the order is that of its index.
_ORDERS = {
    JobState.RUNNING: "started_at, id",
    JobState.FAILED: "ended_at DESC",
    JobState.QUEUED: "queue, priority, queued_at",
    JobState.PENDING: "queue, priority, due_at, ticket",
    JobState.NO_RESOURCE: "ended_at DESC",
    JobState.EXPIRED: "ended_at DESC",
    JobState.CANCELLED: "ended_at DESC",
    JobState.SUCCEEDED: "ended_at DESC",
}
_LISTS = {
    state: text(f"""{BY_INDEX}
        SELECT {JOB_COLUMNS} FROM taskqueues.jobs
        WHERE state = '{state}' {"AND ended_at IS NOT NULL" if "ended_at" in order else ""}
            AND (:queue IS NULL OR queue = :queue) AND (:task IS NULL OR task = :task)
        ORDER BY {order} LIMIT :limit
    """)
    for state, order in _ORDERS.items()
}
_DETAIL = text("SELECT *, taskqueues.now() AS now FROM taskqueues.jobs WHERE id = :id")
_BACKLOG = text("""SET LOCAL jit = off;
    WITH part AS (
        SELECT queue, count(*) FILTER (WHERE due_at <= taskqueues.now()) AS pending,
            count(*) FILTER (WHERE due_at > taskqueues.now()) AS delayed, 0 AS queued, 0 AS running,
            min(due_at) FILTER (WHERE due_at <= taskqueues.now()) AS oldest_pending,
            CAST(NULL AS timestamptz) AS oldest_queued
        FROM taskqueues.jobs WHERE state = 'pending' GROUP BY queue
        UNION ALL
        SELECT queue, 0, 0, count(*), 0, NULL, min(due_at)
        FROM taskqueues.jobs WHERE state = 'queued' GROUP BY queue
        UNION ALL
        SELECT queue, 0, 0, 0, count(*), NULL, NULL
        FROM taskqueues.jobs WHERE state = 'running' GROUP BY queue)
    SELECT queue, CAST(sum(pending) AS int) AS pending, CAST(sum(delayed) AS int) AS delayed,
        CAST(sum(queued) AS int) AS queued, CAST(sum(running) AS int) AS running,
        min(oldest_pending) AS oldest_pending,
        least(min(oldest_pending), min(oldest_queued)) AS oldest
    FROM part GROUP BY queue
""")
_ENDED_LATELY = text("""
    SELECT state, count(*) AS jobs FROM taskqueues.jobs
    WHERE state IN ('failed', 'expired', 'no_resource')
        AND ended_at > taskqueues.now() - :seconds * interval '1 second'
    GROUP BY state
""")


def list_jobs(
    db: Database,
    state: JobState | None = None,
    *,
    queue: str | None = None,
    task: str | None = None,
    limit: int,
    offset: int = 0,
) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    # No index finds a queue's ended jobs, so they are searched for only when asked for by state.
    unfinished = [each for each, order in _ORDERS.items() if "ended_at" not in order]
    for each in [state] if state else unfinished if queue else _ORDERS:
        if missing := offset + limit - len(found):
            rows = db.execute(_LISTS[each], queue=queue, task=task, limit=missing)
            found += ({**row._mapping, "queue": row.queue or None} for row in rows)
    return found[offset:]


def job_detail(db: Database, job_id: str) -> Any:
    return next(iter(db.execute(_DETAIL, id=job_id)), None)


def arguments_of(row: Any) -> dict[str, str | None]:
    """Return Celery's shortened forms, which `argsrepr=` and `kwargsrepr=` can mask."""
    request = request_of(row)
    return {"args": request.get("argsrepr"), "kwargs": request.get("kwargsrepr")}


def backlog(db: Database) -> Rows:
    """Count the unfinished jobs of each queue. This reads an index entry for every one of them."""
    return db.execute(_BACKLOG)


def failures(db: Database, seconds: float) -> dict[str, int]:
    counts = {row.state: row.jobs for row in db.execute(_ENDED_LATELY, seconds=seconds)}
    return {state: counts.get(state, 0) for state in ("failed", "expired", "no_resource")}
