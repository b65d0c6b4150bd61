"""Lists cursors for the command, the dashboard and the metrics."""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypedDict

from sqlalchemy import text

from taskqueues.cursor.rolling import RollingCursor
from taskqueues.db import clock, framework
from taskqueues.db.sql import Sql

logger = logging.getLogger(__name__)

# The same threshold as the Prometheus alert CursorBehind.
_BEHIND_SECONDS = 6 * 3600

_LIST = text("""
    SELECT name, scope, watermark,
        greatest(CAST(extract(epoch FROM taskqueues.now() - watermark) AS float8), 0)
            AS lag_seconds,
        CASE WHEN held THEN 'held' WHEN locked_until > taskqueues.now() THEN 'running'
            WHEN watermark <= taskqueues.now() THEN 'due' ELSE 'done' END AS state,
        CASE WHEN locked_until > taskqueues.now() THEN holder END AS holder,
        attempts, error, fence, completed_at
    FROM taskqueues.cursors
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


def list_cursors(sql: Sql, declared: Sequence[RollingCursor] = ()) -> list[ListedCursor]:
    """List the stored cursors, and also the `declared` ones that have never run.

    If a declared cursor no longer has a scope, that scope's row is listed as "removed" with no lag,
    so that it does not set off alerts.
    """
    stored = {(row["name"], row["scope"]): row for row in sql.rows(ListedCursor, _LIST)}
    now, wanted, unsure = clock.now(sql), set[tuple[str, str]](), set[str]()
    for cursor in declared:
        try:
            scopes = cursor.current_scopes()
        except Exception:  # raised by the user's function, which also fails the cursor's check job
            logger.exception("The scopes of cursor %r could not be listed", cursor.name)
            unsure.add(cursor.name)
            continue
        first = cursor.terms.first_watermark(now)
        for scope in scopes:
            wanted.add((cursor.name, scope))
            stored.setdefault((cursor.name, scope), _never_run(cursor.name, scope, first, now))
    framework.current().drop_old_connections()  # the user's scope functions may have opened some
    names = {cursor.name for cursor in declared} - unsure
    for key, row in stored.items():
        if row["name"] in names and key not in wanted:
            row["state"], row["lag_seconds"] = "removed", 0
    return [stored[key] for key in sorted(stored)]


def cursor_state(cursor: ListedCursor) -> str:
    """Return the word by which the command and the dashboard describe a cursor."""
    if cursor["state"] in ("due", "running") and cursor["error"]:
        return "failing"
    is_behind = cursor["state"] == "due" and cursor["lag_seconds"] > _BEHIND_SECONDS
    return "behind" if is_behind else cursor["state"]


def troubled_first(cursors: Iterable[ListedCursor]) -> list[ListedCursor]:
    return sorted(cursors, key=lambda x: cursor_state(x) not in ("held", "failing", "behind"))


def _never_run(name: str, scope: str, first: datetime, now: datetime) -> ListedCursor:
    return ListedCursor(
        name=name,
        scope=scope,
        watermark=first,
        lag_seconds=max((now - first).total_seconds(), 0),
        state="due" if first <= now else "done",
        holder=None,
        attempts=0,
        error=None,
        fence=0,
        completed_at=None,
    )
