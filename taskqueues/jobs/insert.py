"""Writing new jobs on a caller's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from taskqueues._text import show
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.wake import Waker


@dataclass(frozen=True, kw_only=True)
class NewJob:
    id: str
    task: str
    envelope: str
    body: str
    key_digest: str | None
    on_end: str | None
    queue: str
    priority: int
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
    "route": "jsonb",
    "slice": "smallint",
    "countdown": "float8",
    "eta": "timestamptz",
    "expires_in": "float8",
    "expires_at": "timestamptz",
}

# The columns that a message fills, from a row source with NewJob's fields.
COLUMNS = "task, envelope, body, queue, priority, route, slice, due_at, expires_at, review_at"
VALUES = """
    task, envelope, body, queue, priority, route, slice, due_at, expiry,
    CASE WHEN slice IS NULL THEN expiry ELSE least(due_at, expiry) END
"""
_TIMES = """
    LATERAL (SELECT
        greatest(taskqueues.now() + countdown * interval '1 second', eta) AS due_at,
        coalesce(taskqueues.now() + expires_in * interval '1 second', expires_at) AS expiry
    ) AS times
"""
_SCALARS = ", ".join(f"CAST(:{name} AS {kind}) AS {name}" for name, kind in _TYPES.items())
_ARRAYS = ", ".join(f"CAST(:{name} AS {kind}[])" for name, kind in _TYPES.items())
ONE_JOB = f"(SELECT {_SCALARS}) AS given, {_TIMES}"
_MANY_JOBS = f"unnest({_ARRAYS}) AS given ({', '.join(_TYPES)}), {_TIMES}"

# DO NOTHING, because a unique violation would abort the caller's transaction.
_INSERT = f"""
    INSERT INTO taskqueues.jobs (id, key_digest, on_end, {COLUMNS})
    SELECT id, key_digest, on_end, {VALUES} FROM {{source}}
    ON CONFLICT DO NOTHING
    RETURNING id, CAST(pg_current_xact_id() AS text) AS xid
"""
_INSERT_ONE = text(_INSERT.format(source=ONE_JOB))
_INSERT_MANY = text(_INSERT.format(source=_MANY_JOBS))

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
        if len(jobs) == 1:
            rows = connection.execute(_INSERT_ONE, vars(jobs[0])).all()
        else:
            arrays = {name: [getattr(job, name) for job in jobs] for name in _TYPES}
            rows = connection.execute(_INSERT_MANY, arrays).all()
        if rows:
            waker.wake_after_commit(connection, rows[0].xid, {job.queue for job in jobs})
        fresh = {row.id for row in rows}
        inserted += fresh

        again = []
        for job in jobs:
            if job.id in fresh:
                fresh.remove(job.id)  # a second job with this id was not inserted
            elif job.key_digest and (held := connection.scalar(_HOLD_KEYED, vars(job))):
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
