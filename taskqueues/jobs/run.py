"""One execution of a task, as seen by the hooks that Celery calls while it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from taskqueues.jobs.batch import Batch
from taskqueues.jobs.claim import Claim
from taskqueues.jobs.insert import NewJob
from taskqueues.jobs.outbox import Outbox
from taskqueues.jobs.results import Stored
from taskqueues.jobs.session import FencedSession


@dataclass
class Run:
    task: Any
    # None for a plain Celery message or a direct call, which have no row.
    claim: Claim | None
    session: FencedSession
    follow_ups: Batch
    body_started: bool = False
    # A message with the job's own id: its retry, or its replacement.
    successor: NewJob | None = None
    stored: Stored | None = None
    # Why the run counts for nothing, through no fault of the task.
    spoiled_by: str | None = None

    def is_job(self, job_id: object) -> bool:
        return self.claim is not None and self.claim.id == job_id


_current: ContextVar[Run | None] = ContextVar("taskqueues_run", default=None)

current_run = _current.get


@contextmanager
def running(outbox: Outbox, task: Any, claim: Claim | None) -> Iterator[Run]:
    session = FencedSession(outbox.db, claim.token if claim else None)
    run = Run(task, claim, session, Batch(outbox))
    previous = _current.set(run)
    try:
        yield run
    finally:
        _current.reset(previous)
        session.close()
