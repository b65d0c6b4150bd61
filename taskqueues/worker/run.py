"""One execution of a task, as seen by the hooks that Celery calls while it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from taskqueues.db.fenced import FencedSession
from taskqueues.parts import Outbox
from taskqueues.producer.collect import Batch
from taskqueues.store.add import NewJob
from taskqueues.store.claim import Claim
from taskqueues.store.leases import JOB_MARK
from taskqueues.store.results import Stored


@dataclass
class Run:
    task: Any
    # None for a plain Celery message or a direct call, which have no row.
    claim: Claim | None
    session: FencedSession
    follow_ups: Batch
    body_started: bool = False
    sent_before_body: int = 0
    undone: bool = False
    # A message with the job's own id: its retry, or its replacement.
    successor: NewJob | None = None
    stored: Stored | None = None
    # Why the run counts for nothing, through no fault of the task.
    spoiled_by: str | None = None

    def undo(self) -> None:
        """Drop what a failed run wrote and sent. What its errbacks then do commits with its end.

        A run can fail after its body: Celery sends the next step before it serialises the result.
        """
        self.session.close()
        self.successor = None
        if self.body_started:
            self.follow_ups.truncate(self.sent_before_body)
        self.undone = True

    def is_job(self, job_id: object) -> bool:
        return self.claim is not None and self.claim.id == job_id


_current: ContextVar[Run | None] = ContextVar("taskqueues_run", default=None)

current_run = _current.get


@contextmanager
def running(outbox: Outbox, task: Any, claim: Claim | None) -> Iterator[Run]:
    session = FencedSession(outbox.db, claim.token if claim else None, JOB_MARK)
    run = Run(task, claim, session, Batch(outbox))
    previous = _current.set(run)
    try:
        yield run
    finally:
        _current.reset(previous)
        session.close()
