"""Pauses, with which an operator stops jobs from starting.

A pause names any of a task, a queue, dimensions and tags. It stops the jobs that match all of them.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.comparisons import typed
from taskqueues.store.flow_control.flows import PAUSED
from taskqueues.store.flow_control.refile import start_sweep
from taskqueues.store.lifecycle.give_back import wait_until_begun
from taskqueues.store.lifecycle.transitions import PENDING, is_in

_ADD = text("""
    INSERT INTO taskqueues.pauses (id, task, queue, dimensions, tags)
    VALUES (:id, :task, :queue, :dimensions, :tags) ON CONFLICT DO NOTHING RETURNING 1
""")
_REMOVE = text("DELETE FROM taskqueues.pauses WHERE id = :id RETURNING 1")
_ALL = text("SELECT task, queue, dimensions, tags FROM taskqueues.pauses ORDER BY paused_at, id")
_ALSO_HELD = text(f"""SET LOCAL jit = off;
    SELECT pause_id, count(*)
    FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id),
        taskqueues.pauses_of(job.task, job.queue, job.slice, payload.route, payload.tags)
    WHERE {is_in(PENDING)} AND flow = ANY(:flows) AND due_at <= taskqueues.now()
        AND flow <> '{PAUSED}' || pause_id
    GROUP BY pause_id
""")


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
        """The options with which the commands `pause` and `resume` would name this pause."""
        needs = [(key, each) for key, values in (self.dimensions or {}).items() for each in values]
        return [
            *((flag, name) for flag, name in (("task", self.task), ("queue", self.queue)) if name),
            *(("dimension", typed(key, value)) for key, value in sorted(needs)),
            *(("tag", f"{key}={value}") for key, value in sorted((self.tags or {}).items())),
        ]

    def may_overlap(self, other: "Pause") -> bool:
        """Return whether some job could match both pauses.

        None can if the pauses name different tasks, different queues or different values of a tag.
        """
        theirs = other.tags or {}
        pairs = [(self.task, other.task), (self.queue, other.queue)]
        pairs += [(value, theirs.get(key)) for key, value in (self.tags or {}).items()]
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def __str__(self) -> str:
        return ", ".join(f"{flag} {value}" for flag, value in self.flags)


def add(sql: Sql, pause: Pause) -> bool:
    """Add a pause. Return False if the same pause already exists."""
    dimensions, tags = (each and json.dumps(each) for each in (pause.dimensions, pause.tags))
    values = {**pause._asdict(), "dimensions": dimensions, "tags": tags}
    added = sql.execute(_ADD, id=pause.id, **values)
    start_sweep(sql)
    wait_until_begun(sql)  # so that no job starts after this has returned
    return bool(added)


def remove(sql: Sql, pause: Pause) -> bool:
    removed = sql.execute(_REMOVE, id=pause.id)
    start_sweep(sql)
    return bool(removed)


def in_force(sql: Sql) -> dict[str, Pause]:
    return {pause.id: pause for pause in sql.rows(Pause, _ALL)}


def also_held(sql: Sql, pauses: Mapping[str, Pause], with_jobs: Collection[str]) -> dict[str, int]:
    """Count, for each pause, the due jobs that match it but are in another pause's flow.

    A job that matches several pauses is in the flow of the one with the lowest id. `with_jobs` has
    the ids of the pauses whose flows have jobs. Finding a job's other pauses requires reading its
    payload, so this reads only the flows whose pause may overlap with another.
    """
    flows = [
        PAUSED + first
        for first in with_jobs
        if any(first < later and pauses[first].may_overlap(pauses[later]) for later in pauses)
    ]
    return sql.mapping(dict[str, int], _ALSO_HELD, flows=flows) if flows else {}
