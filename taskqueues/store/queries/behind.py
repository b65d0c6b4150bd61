"""How a job relates to the others that have its `key=`. See `lifecycle/behind.sql`."""

from sqlalchemy import text

from taskqueues.db.sql import Sql

_AHEAD = text("""
    SELECT other.id FROM taskqueues.live_jobs AS job, taskqueues.live_jobs AS other
    WHERE job.id = :id AND other.order_key = taskqueues.order_key_of(job.key_digest, job.order_key)
        AND taskqueues.is_earlier(other.id, job.id)
    ORDER BY other.token IS NULL, other.id LIMIT 1
""")
_SUPERSEDED_BY = text("SELECT superseded_by FROM taskqueues.ended_jobs WHERE id = :id")


def job_ahead_of(sql: Sql, job_id: str) -> str | None:
    """Return an earlier job with the same key that must end before this one can start."""
    return sql.value(str, _AHEAD, id=job_id)


def superseded_by(sql: Sql, job_id: str) -> str | None:
    """Return the later job with the same key because of which this one cannot be retried."""
    return sql.value(str, _SUPERSEDED_BY, id=job_id)
