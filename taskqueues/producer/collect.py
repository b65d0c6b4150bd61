"""Collecting what Celery sends, so that it is checked whole and then written in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from taskqueues.db.context import Setting
from taskqueues.errors import TaskQueuesError
from taskqueues.model.writes import Writes
from taskqueues.store.system import FINISH_CHORD


class Outbox(Protocol):
    """Where jobs go that no caller's transaction takes. A worker's `Servers` is one."""

    @property
    def database_url(self) -> str | None: ...

    def enqueue(self, writes: Writes, *, apart: bool = False) -> dict[str, str]:
        """Store jobs, and return the id of the waiting twin of each one that a key has merged.

        They join a framework's open transaction, unless they are to be `apart` from it.
        """


@dataclass
class Collector:
    # Not the `Database`: a spawned pool process holds two copies of an app, and so two of those.
    database_url: str | None
    # The caller expects a rollback to undo everything, so nothing may be sent in any other way.
    transactional: bool = False
    # What is sent goes on with a workflow that has been recorded.
    continues: bool = False
    # The limit on a job's arguments, if it is not the usual one.
    max_bytes: int | None = None
    writes: Writes = field(default_factory=Writes)
    recounted: int = 0
    # Once it is written: for each job that a key merged, the waiting job that stands for it.
    twins: dict[str, str] = field(default_factory=dict)


_current: ContextVar[Collector | None] = ContextVar("taskqueues_collector", default=None)


def collecting(collector: Collector | None) -> Setting[Collector | None]:
    """Send into `collector`; with None, let each send commit by itself."""
    return Setting(_current, collector)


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
    """A plain task is published at once, so as a member it can finish before its chord commits."""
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
