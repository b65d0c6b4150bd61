"""One execution of a task, as seen by the hooks that Celery calls while it lasts."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from celery import Task

from taskqueues.db.engine import outlasting_outage
from taskqueues.db.fenced import FencedSession
from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.records import NewJob, Result
from taskqueues.model.text import first_line
from taskqueues.producer.collect import Collector
from taskqueues.worker.board import Stopwatch
from taskqueues.worker.direct import StartBody

T = TypeVar("T")

logger = logging.getLogger(__name__)

# A run that holds a connection while it waits for another could be what they all wait for.
_PATIENCE_WITH_SESSION = 120


@dataclass
class Run:
    task: Task
    # None for a plain Celery message or a direct call, which have no row.
    claim: Claim | None
    session: FencedSession
    # What is to commit together with the run's end, such as its chain's next step.
    follow_ups: Collector
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    devices: Mapping[str, list[str]] = field(default_factory=dict)
    body_started: bool = False
    sent_before_body: tuple[int, ...] = ()
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    # For a chord's member: starts the body as if from within this run, should it finish last.
    start_body: StartBody | None = None
    undone: bool = False
    # A message with the job's own id: its retry, or its replacement.
    successor: NewJob | None = None
    result: Result | None = None
    # Set if the run came to nothing in a way that Celery must not take for the task's failure.
    cut_short: Ending | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it has nothing to commit but its own end."""
        return not (self.session.is_open or self.follow_ups.writes)

    def wait_out(self, work: Callable[[], T]) -> T:
        """Do database work for the task. A job is not thrown away because it meets an outage."""
        if self.claim is None:
            return work()
        with self.stopwatch.paused():
            patience = _PATIENCE_WITH_SESSION if self.session.is_open else float("inf")
            return outlasting_outage(work, patience)

    def trouble_behind(self, error: BaseException) -> Ending | None:
        """Return the run's ending, if the error comes from the database and not from the task."""
        if not self.claim or not (self.session.is_broken or isinstance(error, DatabaseUnavailable)):
            return None
        with self.stopwatch.paused():
            if self.session.broke_alone():
                reason = f"it broke its own connection to PostgreSQL ({first_line(error)})"
                return Ending(self.claim.id, Outcome.LOST, reason)
        reason = f"PostgreSQL was in trouble ({first_line(error)})"
        return Ending(self.claim.id, Outcome.INTERRUPTED, reason)

    def undo(self) -> None:
        """Drop what a failed run wrote and sent. What its errbacks then do commits with its end.

        A run can fail after its body: Celery sends the next step before it serialises the result.
        """
        self.session.close()
        self.successor = None
        self.after_commit.clear()
        if self.body_started:
            self.follow_ups.writes.undo_sends(self.sent_before_body)
        self.undone = True

    def call_after_commit(self) -> None:
        for function in (*self.session.on_commit, *self.after_commit):
            try:
                with self.stopwatch:
                    function()
            except Exception:
                logger.exception(
                    "A function that %s left for after its commit failed", self.task.name
                )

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
