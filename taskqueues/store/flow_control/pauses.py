"""Pauses. A job is paused while all that some pause names is true of it."""

import hashlib
import json
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.comparisons import typed
from taskqueues.store.flow_control.refile import start_sweep

_ADD = text("""
    INSERT INTO taskqueues.pauses (id, task, queue, dimensions, tags)
    VALUES (:id, :task, :queue, :dimensions, :tags) ON CONFLICT DO NOTHING RETURNING 1
""")
_REMOVE = text("DELETE FROM taskqueues.pauses WHERE id = :id RETURNING 1")
_ALL = text("SELECT task, queue, dimensions, tags FROM taskqueues.pauses ORDER BY paused_at, id")


class Pause(NamedTuple):
    task: str | None = None
    queue: str | None = None
    dimensions: dict[str, list[str]] | None = None
    tags: dict[str, str] | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def flags(self) -> list[tuple[str, str]]:
        """The options of the commands `pause` and `resume` that name it."""
        needs = [(key, each) for key, values in (self.dimensions or {}).items() for each in values]
        return [
            *((flag, name) for flag, name in (("task", self.task), ("queue", self.queue)) if name),
            *(("dimension", typed(key, value)) for key, value in sorted(needs)),
            *(("tag", f"{key}={value}") for key, value in sorted((self.tags or {}).items())),
        ]

    def __str__(self) -> str:
        return ", ".join(f"{flag} {value}" for flag, value in self.flags)


def add(sql: Sql, pause: Pause) -> bool:
    """Return False if it was there already."""
    dimensions, tags = (each and json.dumps(each) for each in (pause.dimensions, pause.tags))
    values = {**pause._asdict(), "dimensions": dimensions, "tags": tags}
    added = sql.execute(_ADD, id=pause.id, **values)
    start_sweep(sql)
    return bool(added)


def remove(sql: Sql, pause: Pause) -> bool:
    removed = sql.execute(_REMOVE, id=pause.id)
    start_sweep(sql)
    return bool(removed)


def in_force(sql: Sql) -> dict[str, Pause]:
    return {pause.id: pause for pause in sql.rows(Pause, _ALL)}
