"""Cursors as operators see them."""

from typing import Any

from sqlalchemy import text

from taskqueues.db.engine import Database

_LIST = text("""
    SELECT name, scope, watermark,
        greatest(CAST(extract(epoch FROM taskqueues.now() - watermark) AS float8), 0)
            AS lag_seconds,
        CASE WHEN held THEN 'held' WHEN locked_until > taskqueues.now() THEN 'running'
            WHEN watermark <= taskqueues.now() THEN 'due' ELSE 'done' END AS state,
        CASE WHEN locked_until > taskqueues.now() THEN holder END AS holder,
        attempts, error, fence, completed_at
    FROM taskqueues.cursors ORDER BY name, scope LIMIT :limit OFFSET :offset
""")


def list_cursors(db: Database, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
    return [dict(row._mapping) for row in db.execute(_LIST, limit=limit, offset=offset)]
