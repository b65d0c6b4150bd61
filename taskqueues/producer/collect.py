"""Gathering what Celery sends, so that it is checked whole and then written in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from sqlalchemy import Connection, text

from taskqueues.parts import Outbox
from taskqueues.store import results
from taskqueues.store.add import NewJob, insert_jobs

_ADD_MEMBERS = text("""
    INSERT INTO taskqueues.chord_members (chord_id, member_id)
    SELECT :chord_id, unnest(CAST(:member_ids AS text[]))
""")


@dataclass
class Batch:
    outbox: Outbox
    # The caller expects a rollback to undo everything, so nothing may go straight to the broker.
    transactional: bool = False
    jobs: list[NewJob] = field(default_factory=list)
    records: dict[str, results.Stored] = field(default_factory=dict)
    chords: dict[str, list[str]] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)

    @property
    def empty(self) -> bool:
        return not self.jobs and not self.records

    def truncate(self, length: int) -> None:
        dropped, self.jobs = self.jobs[length:], self.jobs[:length]
        for job in dropped:
            self.chords.pop(job.id, None)

    def write(self, connection: Connection, *, refuse_taken_ids: bool = True) -> None:
        self.stand_ins = insert_jobs(
            connection, self.jobs, self.outbox.waker, refuse_taken_ids=refuse_taken_ids
        )
        for chord_id, member_ids in self.chords.items():
            connection.execute(_ADD_MEMBERS, {"chord_id": chord_id, "member_ids": member_ids})
        results.store(connection, self.records)


_current: ContextVar[Batch | None] = ContextVar("taskqueues_batch", default=None)


def current_batch(outbox: Outbox) -> Batch | None:
    batch = _current.get()
    return batch if batch and batch.outbox.shares_database_with(outbox) else None


@contextmanager
def gathering(batch: Batch | None) -> Iterator[None]:
    """Send into `batch`; with None, let each send commit by itself."""
    previous = _current.set(batch)
    try:
        yield
    finally:
        _current.reset(previous)


@contextmanager
def sending(outbox: Outbox) -> Iterator[Batch]:
    """Join the batch that is being gathered, or gather one and commit it."""
    if batch := current_batch(outbox):
        yield batch
        return
    batch = Batch(outbox)
    with gathering(batch):
        yield batch
    if not batch.empty:
        outbox.db.transact(batch.write)
