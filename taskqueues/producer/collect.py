"""Collecting the jobs of a call in memory, so that they can be written in one transaction.

Celery sends a canvas one message at a time. A `Collector` gathers the jobs until the whole canvas
has been built and validated, so an error partway through leaves nothing stored.
"""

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
        """Store jobs. Return a map from each job that its key merged to the existing job's id.

        The jobs join the open transaction of a framework such as Django, if there is one. With
        `apart` they always commit on their own.
        """


@dataclass
class Collector:
    # The URL identifies the database. A `Database` object would not: a spawned pool process has two
    # copies of the app, each with its own.
    database_url: str | None
    # True if the caller expects a rollback to undo the whole call. Anything that would be sent
    # outside the transaction, such as a task with `outbox=False`, then raises an error.
    transactional: bool = False
    # The jobs continue a workflow that is already recorded, so no new one is recorded for them.
    continues: bool = False
    # Raises the size limit on a job's arguments above `max_payload_bytes`.
    max_bytes: int | None = None
    writes: Writes = field(default_factory=Writes)
    # How many of `writes.chords` have had their recounts scheduled by `recount_chords_later`.
    recounted: int = 0
    # Set after the write. If a job's key merged it into an existing job, its *twin*, this maps the
    # new job's id to the twin's.
    twins: dict[str, str] = field(default_factory=dict)


_current: ContextVar[Collector | None] = ContextVar("taskqueues_collector", default=None)

current_collector = _current.get


def collecting(collector: Collector | None) -> Scoped[Collector | None]:
    """Make sends in this block go into `collector`. With None, each commits on its own."""
    return Scoped(_current, collector)


@contextmanager
def sending(outbox: Outbox, *, apart: bool = False) -> Iterator[Collector]:
    """Yield the collector for a send.

    That is the current collector, if there is one. Otherwise it is a new one, whose jobs are stored
    when the block ends.
    """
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


def is_transactional() -> bool:
    return bool((collector := _current.get()) and collector.transactional)


def refuse_if_transactional(what: str) -> None:
    if is_transactional():
        raise TaskQueuesError(
            f"{what} cannot join this transaction; call .delay() after the commit"
        )
