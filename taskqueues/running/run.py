"""One execution of a task, and what Celery's hooks gather for its commit while it lasts."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from sqlalchemy.orm import Session

from taskqueues.db import framework
from taskqueues.db.context import Scoped
from taskqueues.db.fenced import FencedSession
from taskqueues.db.outage import outlasting_outage
from taskqueues.errors import DatabaseUnavailable, needs_the_database
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.records import NewJob, Result, Writes
from taskqueues.model.saved import Saved
from taskqueues.model.text import first_line
from taskqueues.producer.collect import Collector
from taskqueues.producer.commit import WaitOut
from taskqueues.running.board import SharedSlot
from taskqueues.servers.interface import Servers, StartBody

T = TypeVar("T")

logger = logging.getLogger(__name__)

# Seconds that a job with an open session waits for a second connection. Without a limit, all runs
# could hold one connection each and wait for another forever.
_LONGEST_WAIT_WITH_SESSION = 120


@dataclass
class VisitedParts:
    names: set[str] = field(default_factory=set)
    # The errors that parts have raised: a wait's with its name, and a step's with None.
    raised: list[tuple[BaseException, str | None]] = field(default_factory=list)
    failed_waits: tuple[str, ...] = ()

    def note_failure(self, error: BaseException | None) -> None:
        """Find the waits whose errors have ended the task, as they were or in another's guise.

        An error that the task has handled is not among them, even if a step in its handler failed.
        """
        names = {id(raised): name for raised, name in self.raised}
        seen = set[int]()
        while names and error and id(error) not in seen:
            if id(error) in names:
                self.failed_waits += (name,) if (name := names[id(error)]) else ()
                return
            seen.add(id(error))
            for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
                self.note_failure(member)
            error = error.__cause__ or error.__context__


class Leaving(BaseException):
    """Unwinds a task whose attempt is over. `except Exception` does not catch it."""


@dataclass(eq=False)
class Run:
    servers: Servers
    # None for a plain Celery message or a direct call, which have no row, and for a batch.
    claim: Claim | None
    transaction: FencedSession
    # What Celery sends on the job's behalf, such as its chain's next step.
    follow_ups: Collector
    slot: SharedSlot = field(default_factory=SharedSlot)
    devices: Mapping[str, list[str]] = field(default_factory=dict)
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    # The result that Celery has given the backend for this job. The settle writes it.
    result: Result | None = None
    # A call that the task has sent with the job's own id, to retry or replace itself.
    successor: NewJob | None = None
    # The task has called `replace`, so what replaces it carries its workflow on.
    is_replaced: bool = False
    # Set if the job is a chord's member. It builds the chord's body in a copy of the run's context.
    start_body: StartBody | None = None
    # What Celery's hooks had sent before the task's function started. None until it starts.
    sent_before_body: Writes | None = None
    # The steps after this job. Celery before 5.7 takes the next one off the request's own list.
    chain: tuple[object, ...] = ()
    # What the job has saved, by name. It is read on first use.
    saved: dict[str, Saved] | None = None
    parts: VisitedParts = field(default_factory=VisitedParts)
    # Set by `leave`. It stands even if the task catches `Leaving`.
    left_with: Ending | None = None
    # The jobs for which a batch task's function is being called.
    batch: Sequence[Claim] = ()
    # For one job of a batch, afterwards: it returns the job's element, or raises its error.
    element: Callable[[], object] | None = None

    @property
    def claims(self) -> Sequence[Claim]:
        return [self.claim] if self.claim else self.batch

    def leave(self, ending: Ending) -> NoReturn:
        self.left_with = self.left_with or ending
        raise Leaving(ending.error or ending.outcome)

    def is_job(self, job_id: object) -> bool:
        return self.claim is not None and self.claim.id == job_id

    def session(self) -> Session:
        if self.servers.settings.gateway_url:
            raise needs_the_database("self.session")
        transaction = self.transaction
        return transaction.get() if transaction.is_open else self.wait_out(transaction.get)

    def wait_out(self, work: Callable[[], T]) -> T:
        """Call `work`. In a job, retry it during an outage, with the job's time limit paused."""
        if not self.claims:
            return work()
        longest = _LONGEST_WAIT_WITH_SESSION if self.transaction.is_open else float("inf")
        with self.slot.stopwatch_paused():
            return outlasting_outage(work, longest)

    def trouble_behind(self, error: BaseException) -> Ending | None:
        """Return the job's ending if the database caused this error, and None if the task did."""
        is_trouble = self.transaction.is_broken or isinstance(error, DatabaseUnavailable)
        if not (self.claims and is_trouble):
            return None
        with self.slot.stopwatch_paused():
            if self.transaction.broke_alone():
                reason = f"it broke its own connection to PostgreSQL ({first_line(error)})"
                return Ending(self.claims[0].id, Outcome.LOST, reason)
        reason = f"PostgreSQL was in trouble ({first_line(error)})"
        return Ending(self.claims[0].id, Outcome.INTERRUPTED, reason)

    def undo(self) -> None:
        """Drop what a failed run wrote and sent. What its errbacks do next is still committed.

        A run can fail after its function has returned, since Celery sends the chain's next step
        before it serialises the result.
        """
        self.transaction.close()
        self.successor = None
        self.after_commit.clear()
        if self.sent_before_body is not None:
            self.follow_ups.writes.undo_sends_since(self.sent_before_body)

    def call_after_commit(self) -> None:
        """Call the functions that waited for the commit. The time limits restart for each one."""
        functions = (*self.transaction.on_commit, *self.after_commit)
        for function in functions:
            self.slot.start_stopwatch()
            call_logged(function)
            self.slot.reset_stopwatch()
        if functions and self.claims:
            # Celery's clean-up has already run, so release these functions' connections here.
            framework.current().drop_old_connections()


def call_logged(function: Callable[[], object]) -> None:
    try:
        function()
    except Exception:
        logger.exception("%r, which was to be called after a commit, failed", function)


_current: ContextVar[Run | None] = ContextVar("taskqueues_run", default=None)

current_run = _current.get


def running(run: Run) -> Scoped[Run | None]:
    return Scoped(_current, run)


def current_claim() -> Claim | None:
    return run.claim if (run := current_run()) else None


def current_wait_out() -> WaitOut | None:
    return run.wait_out if (run := current_run()) and run.claims else None
