"""Events: named values that jobs wait for."""

import json
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.saved import EVENT
from taskqueues.store.functions import wakeups

_EMIT = text("""
    INSERT INTO taskqueues.events (name, value, tags, emitted_at)
    VALUES (:name, :value, CAST(:tags AS jsonb), taskqueues.now())
    ON CONFLICT DO NOTHING RETURNING 1
""")
_FIND = text("""
    SELECT value, emitted_at FROM taskqueues.events
    WHERE name = :name
        AND tags <@ coalesce((SELECT tags FROM taskqueues.payloads WHERE id = :job_id), '{}')
    ORDER BY emitted_at LIMIT 1
""")


class Event(NamedTuple):
    value: str
    emitted_at: datetime


def emit(
    transaction: Transaction, name: str, value: str, tags: dict[str, str] | None = None
) -> bool:
    """Store an event and wake the jobs that wait for it.

    With `tags`, only the jobs that have all of those tags receive it. If an event with the same
    name and tags exists, keep its value and return False.
    """
    is_first = bool(transaction.execute(_EMIT, name=name, value=value, tags=json.dumps(tags or {})))
    if is_first:
        wakeups.add(transaction, [EVENT + name])
    return is_first


def find(sql: Sql, name: str, job_id: str = "") -> Event | None:
    """Return the earliest event with this name that the job's tags allow it to receive."""
    return sql.row(Event, _FIND, name=name, job_id=job_id)
