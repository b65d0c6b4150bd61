"""Writing new jobs on a caller's transaction."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Text, TextClause, column, text

from taskqueues._text import show
from taskqueues.db.arrays import array_literal
from taskqueues.errors import TaskQueuesError
from taskqueues.store.wake import Waker

# Redis's range, most urgent first. The table has a check for it.
PRIORITIES = range(10)


class NewJob(NamedTuple):
    id: str
    task: str
    envelope: str
    body: str
    key_digest: str | None
    on_end: str | None
    queue: str
    priority: int
    batch_size: int
    route: str | None
    slice: int | None
    # Relative times are left for the database's clock to resolve.
    countdown: float
    eta: datetime | None
    expires_in: float | None
    expires_at: datetime | None


_TYPES = {
    "id": "text",
    "task": "text",
    "envelope": "text",
    "body": "text",
    "key_digest": "text",
    "on_end": "text",
    "queue": "text",
    "priority": "smallint",
    "batch_size": "smallint",
    "route": "jsonb",
    "slice": "smallint",
    "countdown": "float8",
    "eta": "timestamptz",
    "expires_in": "float8",
    "expires_at": "timestamptz",
}

# The columns that a message fills, from a row source with NewJob's fields.
COLUMNS = """
    task, envelope, body, queue, priority, batch_size, route, slice, due_at, expires_at, review_at
"""
VALUES = """
    task, envelope, body, queue, priority, batch_size, route, slice, due_at, expiry,
    CASE WHEN slice IS NULL THEN expiry ELSE least(due_at, expiry) END
"""
_TIMES = """
    LATERAL (SELECT
        greatest(taskqueues.now() + countdown * interval '1 second', eta) AS due_at,
        coalesce(taskqueues.now() + expires_in * interval '1 second', expires_at) AS expiry
    ) AS times
"""
_SCALARS = {name: f"CAST(:{name} AS {kind}) AS {name}" for name, kind in _TYPES.items()}
ONE_JOB = f"(SELECT {', '.join(_SCALARS.values())}) AS given, {_TIMES}"

# DO NOTHING, because a unique violation would abort the caller's transaction.
_RETURNING = "ON CONFLICT DO NOTHING RETURNING id, CAST(pg_current_xact_id() AS text) AS xid"
# The commonest job has no key, no slices and no times, and this takes half as long to plan.
# With its columns named, SQLAlchemy keeps the result's description from one call to the next.
_INSERT_SIMPLE = text(f"""
    INSERT INTO taskqueues.jobs
        (id, task, envelope, body, queue, priority, batch_size, route, due_at)
    VALUES (:id, :task, :envelope, :body, :queue, :priority, :batch_size, :route, taskqueues.now())
    {_RETURNING}
""").columns(column("id", Text), column("xid", Text))

# The lock keeps the job from being claimed before the caller's data is committed.
_HOLD_KEYED = text("SELECT id FROM taskqueues.jobs WHERE key_digest = :key_digest FOR SHARE")
_FREE_ID = text("""
    WITH freed AS (DELETE FROM taskqueues.jobs WHERE id = :id AND ended_at IS NOT NULL)
    SELECT 1 FROM taskqueues.jobs WHERE id = :id AND ended_at IS NULL
""")
_TAKE_BACK = text("DELETE FROM taskqueues.jobs WHERE id = ANY(:ids)")


def insert_jobs(
    connection: Connection, jobs: Sequence[NewJob], waker: Waker, *, refuse_taken_ids: bool
) -> dict[str, str]:
    """Insert the jobs. For each that a key made needless, return the id of the job that stands."""
    inserted: list[str] = []
    stand_ins: dict[str, str] = {}
    while jobs:
        rows = connection.execute(*_insert_for(jobs)).all()
        if rows:
            waker.wake_after_commit(connection, rows[0].xid, {job.queue for job in jobs})
        if len(rows) == len(jobs):
            break
        fresh = {row.id for row in rows}
        inserted += fresh

        again = []
        for job in jobs:
            if job.id in fresh:
                fresh.remove(job.id)  # a second job with this id was not inserted
            elif job.key_digest and (held := connection.scalar(_HOLD_KEYED, job._asdict())):
                stand_ins[job.id] = held
            elif not connection.scalar(_FREE_ID, {"id": job.id}):
                again.append(job)
            elif refuse_taken_ids:
                connection.execute(_TAKE_BACK, {"ids": inserted})
                raise TaskQueuesError(
                    f"task_id {show(job.id)} belongs to a job that has not ended; "
                    "use another id, or key= to merge repeats"
                )
        jobs = again
    return stand_ins


def _insert_for(jobs: Sequence[NewJob]) -> tuple[Executable, dict[str, Any]]:
    first = jobs[0]
    extras = (
        first.key_digest,
        first.on_end,
        first.slice,
        first.eta,
        first.expires_in,
        first.expires_at,
    )
    if len(jobs) == 1 and not first.countdown and all(extra is None for extra in extras):
        return _INSERT_SIMPLE, first._asdict()
    # A column that is the same in every job is sent once.
    columns = dict(zip(NewJob._fields, zip(*jobs, strict=True), strict=True))
    varying = tuple(n for n, values in columns.items() if n == "id" or len(set(values)) > 1)
    params = {n: array_literal(each) if n in varying else each[0] for n, each in columns.items()}
    return _insert_with_arrays(varying), params


@cache
def _insert_with_arrays(varying: tuple[str, ...]) -> TextClause:
    # By way of text, or asyncpg would expect a list.
    arrays = ", ".join(f"CAST(CAST(:{name} AS text) AS {_TYPES[name]}[])" for name in varying)
    scalars = ", ".join(scalar for name, scalar in _SCALARS.items() if name not in varying)
    return text(f"""
        INSERT INTO taskqueues.jobs (id, key_digest, on_end, {COLUMNS})
        SELECT id, key_digest, on_end, {VALUES}
        FROM unnest({arrays}) AS own ({", ".join(varying)}), (SELECT {scalars}) AS shared, {_TIMES}
        {_RETURNING}
    """)
