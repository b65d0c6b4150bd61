"""Collecting what Celery sends, so that it is checked whole and then written in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.store.add import Writes, add_jobs, write


@dataclass
class Collector:
    # Not the `Database`: a spawned pool process holds two copies of an app, and so two of those.
    database_url: str | None
    # The caller expects a rollback to undo everything, so nothing may be sent in any other way.
    transactional: bool = False
    writes: Writes = field(default_factory=Writes)
    # Once it is written: for each job that a key merged, the waiting job that stands for it.
    twins: dict[str, str] = field(default_factory=dict)


_current: ContextVar[Collector | None] = ContextVar("taskqueues_collector", default=None)


@contextmanager
def collecting(collector: Collector | None) -> Iterator[None]:
    """Send into `collector`; with None, let each send commit by itself."""
    previous = _current.set(collector)
    try:
        yield
    finally:
        _current.reset(previous)


@contextmanager
def sending(db: Database) -> Iterator[Collector]:
    """Join the current collector, or make one and commit what it has collected."""
    collector = _current.get()
    if collector and collector.database_url == db.url:
        yield collector
        return
    refuse_if_transactional("a task of an app with another database")
    collector = Collector(db.url)
    with collecting(collector):
        yield collector
    writes = collector.writes
    if writes.results or writes.chords:
        collector.twins = db.transact(lambda transaction: write(transaction, writes)).twins
    else:
        collector.twins = add_jobs(db, writes.jobs).twins


def refuse_if_transactional(what: str) -> None:
    if (collector := _current.get()) and collector.transactional:
        raise TaskQueuesError(
            f"{what} cannot join this transaction; call .delay() after the commit"
        )
