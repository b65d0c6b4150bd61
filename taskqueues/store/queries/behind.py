"""Finding the job that another must wait for, or is superseded by. See `lifecycle/behind.sql`."""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.functions import deferred

_AHEAD = text("""
    SELECT other.id FROM taskqueues.live_jobs AS job,
        taskqueues.ahead_of(job.id, taskqueues.order_key_of(key_digest, order_key)) AS other
    WHERE job.id = :id ORDER BY other.due_at LIMIT 1
""")
_IN_THE_WAY = text("""
    SELECT behind_id FROM taskqueues.live_jobs
    WHERE id = :id AND taskqueues.is_in_the_way(behind_id)
""")
_WITH_KEY = text("SELECT id FROM taskqueues.live_jobs WHERE key_digest = :key")
_KEYS = text(f"""{BY_PROBES}
    SELECT id, key_digest FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND key_digest IS NOT NULL
""")
_LOCKED = text(f"""{BY_PROBES}
    WITH free AS (SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) FOR UPDATE SKIP LOCKED)
    SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) EXCEPT SELECT id FROM free
""")
_IS_ORDERED = text("SELECT 1 FROM taskqueues.live_jobs WHERE id = :id AND order_key IS NOT NULL")
_SUPERSEDED = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.ended_jobs WHERE id = ANY(:ids) AND superseded_by IS NOT NULL
""")
_SUPERSEDED_BY = text("SELECT superseded_by FROM taskqueues.ended_jobs WHERE id = :id")


def job_ahead_of(sql: Sql, job_id: str) -> str | None:
    """Return an earlier job with the same key that must end before this one can start."""
    return sql.value(str, _AHEAD, id=job_id)


def function_in_the_way_of(sql: Sql, job_id: str) -> str | None:
    """Return the function that has called or deferred this job, if the job must wait for it."""
    return sql.value(str, _IN_THE_WAY, id=job_id)


def waiting_with_key(sql: Sql, key_digest: str | None) -> str | None:
    """Return the job into which a call with this key would merge."""
    return sql.value(str, _WITH_KEY, key=key_digest)


def keys_of(sql: Sql, ids: Collection[str]) -> dict[str, str]:
    """Return the keys of those of the jobs into which calls still merge."""
    return sql.mapping(dict[str, str], _KEYS, ids=list(ids))


def locked_among(sql: Sql, ids: Collection[str]) -> list[str]:
    """Return the live jobs whose rows another transaction has locked."""
    return sql.values(str, _LOCKED, ids=list(ids)) if ids else []


def runs_in_key_order(sql: Sql, job_id: str) -> bool:
    """Say whether later jobs with the same key must wait for this running job."""
    return bool(sql.execute(_IS_ORDERED, id=job_id))


def superseded_by(sql: Sql, job_id: str) -> str | None:
    """Return the later job with the same key because of which this one cannot be retried."""
    return sql.value(str, _SUPERSEDED_BY, id=job_id)


def superseded_among(sql: Sql, ids: Collection[str]) -> list[str]:
    return sql.values(str, _SUPERSEDED, ids=list(ids))


def is_past_retry(sql: Sql, job_id: str) -> bool:
    return bool(deferred.have_sent(sql, [job_id]) or superseded_by(sql, job_id))
