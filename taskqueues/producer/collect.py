"""Collecting what Celery sends, so that it is checked whole and then written in one transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from sqlalchemy.exc import DBAPIError

from taskqueues.db import clock, framework
from taskqueues.db.callers import CallersTransaction
from taskqueues.db.context import Setting
from taskqueues.db.engine import Database
from taskqueues.db.errors import refusal_for
from taskqueues.errors import TaskQueuesError
from taskqueues.model.writes import Writes
from taskqueues.store.lifecycle.add import Added, add_jobs, was_added
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.system import FINISH_CHORD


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

# Calls a function that commits, as often as it sees fit.
Persist = Callable[[Callable[[], Added]], Added]
_persist: ContextVar[Persist] = ContextVar("taskqueues_persist", default=lambda commit: commit())
_joins: ContextVar[bool] = ContextVar("taskqueues_joins", default=True)


def collecting(collector: Collector | None) -> Setting[Collector | None]:
    """Send into `collector`; with None, let each send commit by itself."""
    return Setting(_current, collector)


def persisting(persist: Persist) -> Setting[Persist]:
    """Have the sends that commit by themselves do so through `persist`."""
    return Setting(_persist, persist)


def apart(wanted: bool = True) -> Setting[bool]:
    """Keep the sends that commit by themselves out of a framework's transaction.

    A plain message's retry or replacement is followed by an exception, which would roll it back.
    """
    return Setting(_joins, _joins.get() and not wanted)


@contextmanager
def sending(db: Database) -> Iterator[Collector]:
    """Join the current collector, or make one and write what it has collected.

    That joins a framework's open transaction, and else commits at once.
    """
    collector = _current.get()
    if collector and collector.database_url == db.url:
        yield collector
        return
    refuse_if_transactional("a task of an app with another database")
    collector = Collector(db.url)
    with collecting(collector):
        yield collector
    if not collector.writes:
        return
    commit = partial(_persist.get(), _Commit(db, collector.writes))
    if _joins.get() and (transaction := framework.current().open_transaction(db)):
        write_on(transaction, db, collector)
    elif not (_joins.get() and framework.current().put_off(commit)):
        collector.twins = commit().twins


def write_on(transaction: CallersTransaction, db: Database, collector: Collector) -> None:
    try:
        xid, collector.twins = transaction.run(lambda sql: write(sql, collector.writes))
    except DBAPIError as error:
        raise refusal_for(error) or transaction.as_callers(error) from error.orig
    if xid and db.url:  # a producer need have no URL of its own, and relays also poll
        transaction.wake_after_commit(db.waker, xid)


class _Commit:
    """It can be called again after an error, which may have been only the loss of its answer."""

    def __init__(self, db: Database, writes: Writes) -> None:
        self._db = db
        self._writes = writes
        self._first_try: float | None = None

    def __call__(self) -> Added:
        db, writes = self._db, self._writes
        if self._first_try is None:
            self._first_try = time.monotonic()
        else:
            # An older job can have had the same id.
            since = clock.now(db) - timedelta(seconds=time.monotonic() - self._first_try)
            if was_added(db, writes.jobs, since):
                return Added(None, {})
        if not writes.is_only_jobs:
            return db.transact(lambda transaction: write(transaction, writes))
        return add_jobs(db, writes.jobs)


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
