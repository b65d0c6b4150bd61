"""Writing collected jobs, either in the application's transaction or in one of our own."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.blocking import sleep
from taskqueues.db import clock, framework
from taskqueues.db.callers import CallersTransaction
from taskqueues.db.engine import Database
from taskqueues.db.errors import LOCK_TIMEOUT, sqlstate
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.model.records import Writes
from taskqueues.model.text import show
from taskqueues.store.lifecycle.add import add_jobs, was_added
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.queries import behind

# If a job's key merged it into an existing job, its *twin*, this maps the new job's id to the
# twin's.
Twins = dict[str, str]
# Calls a function, and retries it while PostgreSQL is unavailable.
OutageRetry = Callable[[Callable[[], Twins | None]], Twins | None]

_FIRST_LOCK_PAUSE, _LONGEST_LOCK_PAUSE = 0.05, 1
_IS_OPEN = text("SELECT 1 WHERE pg_xact_status(CAST(:xid AS xid8)) = 'in progress'")


class _LastWritten(NamedTuple):
    """The ids and keys that this thread or job has enqueued in its latest application transaction.

    If it enqueues one of them again on another connection while that transaction is still open, it
    would wait for its own lock forever. `_commit_now` raises an error instead.
    """

    xid: str | None
    names: set[str]


_last_written: ContextVar[_LastWritten | None] = ContextVar("taskqueues_written", default=None)


def write_on(transaction: CallersTransaction, db: Database, writes: Writes) -> Twins:
    xid, twins = transaction.run(lambda sql: write(sql, writes))
    if not ((last := _last_written.get()) and last.xid == xid):
        _last_written.set(last := _LastWritten(xid, set()))
    last.names.update(_ids_and_keys(writes))
    framework.current().note_uncommitted(_result_ids(writes, twins), transaction)
    # A producer may have no database URL to send the wake-up through. Relays also poll.
    if xid and db.url:
        transaction.wake_after_commit(db.waker, xid)
    return twins


def commit(
    db: Database, writes: Writes, retry_during_outage: OutageRetry | None, *, apart: bool
) -> Twins:
    """Join the open transaction of a framework such as Django, or else commit at once.

    With `apart`, it always commits at once. A running job passes its `retry_during_outage`, so that
    the commit is retried during an outage.
    """
    if not apart and (transaction := framework.current().open_transaction(db)):
        return write_on(transaction, db, writes)
    return _commit_now(db, writes, retry_during_outage)


def refuse_if_locked_by_caller(db: Database, job_ids: Sequence[str]) -> None:
    """Raise if a change to these jobs would wait for this thread's own open transaction.

    A transaction that repeats a key keeps that key's waiting job locked until it ends.
    """
    if not (last := _last_written.get()):
        return
    repeated = [job for job, key in behind.keys_of(db, job_ids).items() if key in last.names]
    if (locked := behind.locked_among(db, repeated)) and db.execute(_IS_OPEN, xid=last.xid):
        raise TaskQueuesError(
            f"this thread has repeated the key of job {show(min(locked))} in a transaction that "
            "is still open, so it would wait for itself; change the job after the commit"
        )


def _commit_now(db: Database, writes: Writes, retry_during_outage: OutageRetry | None) -> Twins:
    last = _last_written.get() or _LastWritten(None, set())
    repeats_own = not last.names.isdisjoint(_ids_and_keys(writes))
    # Waiting for another producer's lock must count against a job's time limit, and one long call
    # would pass for an outage. So a running job does not block on the lock, and retries here.
    once = _Commit(db, writes, wait=not (retry_during_outage or repeats_own))
    pause = _FIRST_LOCK_PAUSE
    while (twins := retry_during_outage(once) if retry_during_outage else once()) is None:
        if repeats_own and db.execute(_IS_OPEN, xid=last.xid):
            raise TaskQueuesError(
                f"{writes.jobs[0].task!r} repeats a key or a task_id that this thread has enqueued "
                "in a transaction that is still open, so it would wait for itself; "
                "enqueue it on that transaction too, or after the commit"
            )
        sleep(pause)
        pause = min(2 * pause, _LONGEST_LOCK_PAUSE)
    return twins


class _Commit:
    """A commit that is safe to retry after an error, even if only PostgreSQL's reply was lost."""

    def __init__(self, db: Database, writes: Writes, *, wait: bool) -> None:
        self._db = db
        self._writes = writes
        self._wait = wait
        self._first_try: float | None = None

    def __call__(self) -> Twins | None:
        """Return None if `wait` is off and another transaction holds a lock that this one needs."""
        db, writes = self._db, self._writes
        if self._first_try is None:
            self._first_try = time.monotonic()
        else:
            # Check whether an earlier try committed. Look only at jobs created since the first try,
            # because an older job may have had the same id.
            since = clock.now(db) - timedelta(seconds=time.monotonic() - self._first_try)
            if was_added(db, writes.jobs, since):
                return {}
        try:
            if writes.is_only_jobs:
                return add_jobs(db, writes.jobs, wait=self._wait).twins
            return db.transact(lambda sql: write(sql, writes, wait=self._wait)).twins
        except DatabaseUnavailable as error:
            if self._wait or sqlstate(error.__cause__) != LOCK_TIMEOUT:
                raise
            self._first_try = None  # nothing was added
            return None


def _result_ids(writes: Writes, twins: Twins) -> Iterator[str]:
    """Yield the ids of the results that cannot become ready before these writes commit."""
    for job in writes.jobs:
        # A twin that was found by `key` stays locked until the commit. A twin that was found by
        # `idempotency_key` is not locked, so it can run and is not yielded.
        yield job.id if job.idempotency_digest else twins.get(job.id, job.id)
    for workflow in writes.workflows:
        yield from workflow.later_ids


def _ids_and_keys(writes: Writes) -> set[str]:
    names = ((job.id, job.key_digest, job.idempotency_digest) for job in writes.jobs)
    return {name for each in names for name in each if name}
