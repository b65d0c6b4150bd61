"""One execution of a task, as seen by the hooks that Celery calls while it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from celery import Task

from taskqueues.db.fenced import FencedSession
from taskqueues.producer.collect import Collector
from taskqueues.store.records import Claim, Ending, NewJob, Result


@dataclass
class Run:
    task: Task
    # None for a plain Celery message or a direct call, which have no row.
    claim: Claim | None
    session: FencedSession
    # What is to commit together with the run's end, such as its chain's next step.
    follow_ups: Collector
    body_started: bool = False
    sent_before_body: int = 0
    undone: bool = False
    # A message with the job's own id: its retry, or its replacement.
    successor: NewJob | None = None
    result: Result | None = None
    # Set if the run came to nothing in a way that Celery must not take for the task's failure.
    cut_short: Ending | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it has nothing to commit but its own end."""
        has_on_end = self.claim is not None and self.claim.has_on_end
        return not (self.session.is_open or self.follow_ups.writes or has_on_end)

    def undo(self) -> None:
        """Drop what a failed run wrote and sent. What its errbacks then do commits with its end.

        A run can fail after its body: Celery sends the next step before it serialises the result.
        """
        self.session.close()
        self.successor = None
        if self.body_started:
            self.follow_ups.writes.keep_first(self.sent_before_body)
        self.undone = True

    def is_job(self, job_id: object) -> bool:
        return self.claim is not None and self.claim.id == job_id


_current: ContextVar[Run | None] = ContextVar("taskqueues_run", default=None)

current_run = _current.get


@contextmanager
def running(run: Run) -> Iterator[Run]:
    previous = _current.set(run)
    try:
        yield run
    finally:
        _current.reset(previous)
        run.session.close()
