"""Collecting what Celery sends, so that it is checked whole and then written in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from taskqueues.db.context import Scoped
from taskqueues.errors import TaskQueuesError
from taskqueues.model.records import Writes
from taskqueues.store.system import FINISH_CHORD


class Outbox(Protocol):
    """Stores the jobs that are sent without `enqueue`'s session. `Servers` implements it."""

    @property
    def database_url(self) -> str | None: ...

    def enqueue(self, writes: Writes, *, apart: bool = False) -> dict[str, str]:
        """Store jobs. Map the id of each one that its key merged to that of its twin.

        The jobs join the open transaction of a framework such as Django, if there is one. With
        `apart` they always commit on their own.
        """


@dataclass
class Collector:
    # The URL identifies the database. A `Database` object would not: a spawned pool process has two
    # copies of the app, each with its own.
    database_url: str | None
    # The caller expects a rollback to undo everything, so nothing may be sent in any other way.
    transactional: bool = False
    # The jobs continue a workflow that is already recorded, so no new one is recorded for them.
    continues: bool = False
    # Raises the size limit on a job's arguments above `max_payload_bytes`.
    max_bytes: int | None = None
    writes: Writes = field(default_factory=Writes)
    # How many of `writes.chords` have had their recounts scheduled by `recount_chords_later`.
    recounted: int = 0
    # Set after the write. Maps each job that its key merged to the job that it merged into.
    twins: dict[str, str] = field(default_factory=dict)


_current: ContextVar[Collector | None] = ContextVar("taskqueues_collector", default=None)


def collecting(collector: Collector | None) -> Scoped[Collector | None]:
    """Make sends in this block go into `collector`. With None, each commits on its own."""
    return Scoped(_current, collector)


@contextmanager
def sending(outbox: Outbox, *, apart: bool = False) -> Iterator[Collector]:
    """Join the current collector, or make one and enqueue what it has collected."""
    collector = _current.get()
    if collector and collector.database_url == outbox.database_url:
        yield collector
        return
    refuse_if_transactional("a task of an app with another database")
    collector = Collector(outbox.database_url)
    with collecting(collector):
        yield collector
    if collector.writes:
        collector.twins = outbox.enqueue(collector.writes, apart=apart)


def recount_chords_later() -> None:
    """Schedule jobs that recount the members of the chords collected so far.

    A task with `outbox=False` is published at once. As a chord's member it can therefore finish
    before the chord is committed, and would never be counted.
    """
    if (collector := _current.get()) and (chords := collector.writes.chords[collector.recounted :]):
        collector.recounted += len(chords)
        collector.writes.jobs += [
            FINISH_CHORD.job(chord.id)._replace(countdown=seconds)
            for chord in chords
            for seconds in (1, 60)
        ]


def refuse_if_transactional(what: str) -> None:
    if (collector := _current.get()) and collector.transactional:
        raise TaskQueuesError(
            f"{what} cannot join this transaction; call .delay() after the commit"
        )
