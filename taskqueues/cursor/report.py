"""Cursors as operators see them."""

from datetime import datetime
from typing import TypedDict

from sqlalchemy import text

from taskqueues.db.sql import Sql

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


class ListedCursor(TypedDict):
    name: str
    scope: str
    watermark: datetime
    lag_seconds: float
    state: str
    holder: str | None
    attempts: int
    error: str | None
    fence: int
    completed_at: datetime | None


def list_cursors(sql: Sql, limit: int | None = None, offset: int = 0) -> list[ListedCursor]:
    return sql.rows(ListedCursor, _LIST, limit=limit, offset=offset)
