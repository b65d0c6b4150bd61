"""Storing and reading a job's checkpoint and steps. They are deleted when the job is pruned."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.saved import Saved

COLUMNS = ", ".join(Saved._fields)

# The row is saved only if the job still has our token. FOR SHARE keeps the job from being cancelled
# or requeued until this has committed.
_SAVE = Prepared(
    "save",
    """
    INSERT INTO taskqueues.saved (job_id, name, kind, value, number, started_at, ended_at)
    SELECT id, :name, :kind, :value, :number, taskqueues.now() - :seconds * interval '1 second',
        taskqueues.now()
    FROM taskqueues.live_jobs WHERE id = :id AND token = :token FOR SHARE
    ON CONFLICT (job_id, name) DO UPDATE SET value = excluded.value, ended_at = excluded.ended_at
    RETURNING 1
    """,
    BY_PROBES,
    **dict.fromkeys(("id", "name", "kind", "value"), "text"),
    token="uuid",
    number="int",
    seconds="float8",
)
_READ = text(f"SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id ORDER BY number")
_FORGET = text("DELETE FROM taskqueues.saved WHERE job_id = ANY(:ids)")


def save(sql: Sql, job_id: str, token: str, saved: Saved, seconds: float) -> bool:
    """Store a value that took `seconds` to compute.

    Return False, and store nothing, if the job is no longer running under `token`.
    """
    given = {"name": saved.name, "kind": saved.kind, "value": saved.value, "number": saved.number}
    return bool(sql.execute(_SAVE, id=job_id, token=token, seconds=seconds, **given))


def read(sql: Sql, job_id: str) -> list[Saved]:
    return sql.rows(Saved, _READ, id=job_id)


def forget(sql: Sql, job_ids: Sequence[str]) -> None:
    if job_ids:
        sql.execute(_FORGET, ids=list(job_ids))
