"""Events: named values that jobs wait for."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.saved import EVENT
from taskqueues.store.functions import wakeups

_EMIT = text("""
    INSERT INTO taskqueues.events (name, value, emitted_at)
    VALUES (:name, :value, taskqueues.now()) ON CONFLICT DO NOTHING RETURNING 1
""")
_FIND = text("SELECT value, emitted_at FROM taskqueues.events WHERE name = :name")


class Event(NamedTuple):
    value: str
    emitted_at: datetime


def emit(transaction: Transaction, name: str, value: str) -> bool:
    """Return False if the name already has a value, which then stands."""
    if is_first := bool(transaction.execute(_EMIT, name=name, value=value)):
        wakeups.add(transaction, [EVENT + name])
    return is_first


def find(sql: Sql, name: str) -> Event | None:
    return sql.row(Event, _FIND, name=name)
