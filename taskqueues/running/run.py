"""`Run`: the state of one execution of a task.

While Celery runs a task, it stores the result and sends the next steps through our hooks. The hooks
keep those in the `Run` instead. When the task has finished, the worker *settles* the attempt: it
commits them in one transaction with the task's own writes. See `model/attempts.py`.
"""

import signal
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from celery.exceptions import Retry, TaskPredicate
from sqlalchemy.orm import Session

from taskqueues.blocking import sleep
from taskqueues.db import framework
from taskqueues.db.callers import found_database_busy
from taskqueues.db.context import Scoped
from taskqueues.db.fenced import FencedSession, call_logged
from taskqueues.db.outage import retry_during_outage
from taskqueues.db.session_places import NoSessionFree
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError, needs_the_database
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.records import NewJob, Result, Writes
from taskqueues.model.text import first_line
from taskqueues.producer.collect import Collector
from taskqueues.producer.commit import OutageRetry
from taskqueues.running.slot import Slot
from taskqueues.servers.interface import Servers, StartBody

if TYPE_CHECKING:
    from taskqueues.running.functions.parts import Parts

T = TypeVar("T")


# How many seconds a job whose session holds a connection may wait for a second one. Without a
# limit, running jobs could use up all of PostgreSQL's connections and each wait for another
# forever.
_LONGEST_WAIT_WITH_SESSION = 120
# Why an attempt ends if a checkpoint or a step finds that its job was cancelled or taken back.
NO_LONGER_OURS = "it was no longer this worker's"
# The exit status of a program that SIGTERM has ended, and of a shell whose program it has ended.
_BY_SIGTERM = (-signal.SIGTERM, 128 + signal.SIGTERM)
# The worker may handle its own signal a moment after the task has seen its program die.
_SIGNAL_SECONDS = 0.1


class Stopped(SystemExit):
    """The main process has stopped this run, and will record the jobs' outcomes itself."""


class Leaving(BaseException):
    """Raised through a task to end its attempt early. `except Exception` does not catch it."""


@dataclass(eq=False)
class Run:
    servers: Servers
    # None for a plain Celery message or a direct call, which are not jobs. It is also None while a
    # batch task's function runs, whose claims are in `batch`.
    claim: Claim | None
    transaction: FencedSession
    # What Celery sends on the job's behalf, such as its chain's next step.
    follow_ups: Collector
    slot: Slot = field(default_factory=Slot)
    devices: Mapping[str, list[str]] = field(default_factory=dict)
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    # The result that Celery has given the backend for this job. The settle writes it.
    result: Result | None = None
    # A call that the task has sent with the job's own id, to retry or replace itself.
    successor: NewJob | None = None
    # True if the task has called `replace`. The replacement then continues the job's workflow.
    is_replaced: bool = False
    # Set if the job is a member of a chord. If it is the last to finish, the settle calls this to
    # build the chord's body, in a copy of the run's context variables.
    start_body: StartBody | None = None
    # What had been sent before the task's function started, as by a signal receiver. `undo` keeps
    # that. It is None until the function starts.
    sent_before_body: Writes | None = None
    # A copy of the later steps of the job's chain. `request.chain` cannot be relied on, because
    # Celery before 5.7 pops the next step from it.
    chain: tuple[object, ...] = ()
    # The job's steps, waits and checkpoint. It is None until the task uses one.
    parts: "Parts | None" = None
    # While the task's own function runs: Celery's `self.request`.
    request: Any = None
    # What is running, unless that can have steps and waits.
    without_parts: str | None = "a hook or an errback that is called in place"
    # A task or an event that the function has sent outside its steps, and would send again.
    sent_outside_steps: str | None = None
    # The ending that was passed to `leave`. It applies even if the task catches `Leaving`.
    left_with: Ending | None = None
    # True if Celery's log lines and events must not show the job's result.
    hides_result: bool = False
    # The jobs for which a batch task's function is being called.
    batch: Sequence[Claim] = ()
    # After a batch task's function has returned, each job of the batch gets its own `Run`. This
    # function then returns that job's result, or raises its error.
    element: Callable[[], object] | None = None
    # A thread or an asyncio task that the job has started may still be running after that.
    has_ended: bool = False

    @property
    def claims(self) -> Sequence[Claim]:
        return [self.claim] if self.claim else self.batch

    def leave(self, ending: Ending) -> NoReturn:
        """End the attempt now with this ending, by raising `Leaving` through the task."""
        self.left_with = self.left_with or ending
        raise Leaving(ending.error or ending.outcome)

    def is_job(self, job_id: object) -> bool:
        return self.claim is not None and self.claim.id == job_id

    def session(self) -> Session:
        if self.servers.settings.gateway_url:
            raise needs_the_database("self.session")
        if self.has_ended:
            raise TaskQueuesError("this job has ended, so nothing would commit its session")
        transaction = self.transaction
        return (
            transaction.get() if transaction.is_open else self.retry_during_outage(transaction.get)
        )

    def retry_during_outage(self, work: Callable[[], T]) -> T:
        """Call `work`. In a job, retry it during an outage, which the time limits leave out."""
        if not self.claims:
            return work()
        with suppress(DatabaseUnavailable), self.slot.calling_servers():
            return work()
        longest = _LONGEST_WAIT_WITH_SESSION if self.transaction.is_open else float("inf")
        with self.slot.stopwatch_paused():
            return retry_during_outage(work, longest)

    def ending_if_not_at_fault(self, error: BaseException) -> Ending | None:
        """If the database or a shutdown caused `error`, return the ending for the attempt.

        Return None if the error is the task's own, so that it is handled as an ordinary failure.
        """
        while isinstance(error, ExceptionGroup) and (some := error.subgroup(_may_be_trouble)):
            error = some.exceptions[0]  # as from a TaskGroup
        if self.claims and isinstance(error, NoSessionFree):
            return Ending(self.claims[0].id, Outcome.INTERRUPTED, str(error))
        if self.claims and self._is_from_sigterm(error):
            reason = f"SIGTERM reached its programs too ({first_line(error)})"
            return Ending(self.claims[0].id, Outcome.INTERRUPTED, reason)
        if self.claims and found_database_busy(error):
            # It counts, since the timeout may be too short for what the task sends.
            reason = f"PostgreSQL was too busy for what it sent ({first_line(error)})"
            return Ending(self.claims[0].id, Outcome.LOST, reason)
        is_trouble = self.transaction.is_broken or isinstance(error, DatabaseUnavailable)
        if not (self.claims and is_trouble):
            return None
        with self.slot.stopwatch_paused():
            if self.transaction.only_this_connection_broke():
                reason = f"it broke its own connection to PostgreSQL ({first_line(error)})"
                return Ending(self.claims[0].id, Outcome.LOST, reason)
        server = "the gateway" if self.servers.settings.gateway_url else "PostgreSQL"
        reason = f"{server} was in trouble ({first_line(error)})"
        return Ending(self.claims[0].id, Outcome.INTERRUPTED, reason)

    def _is_from_sigterm(self, error: BaseException) -> bool:
        """Say whether SIGTERM has probably been sent to all of the worker's processes."""
        if isinstance(error, Retry):
            return bool(error.exc and self._is_from_sigterm(error.exc))
        if self.slot.was_signalled:
            return not isinstance(error, TaskPredicate)
        # In the other pools it looks like any warm shutdown, and only the error shows more.
        has_died = isinstance(error, CalledProcessError) and error.returncode in _BY_SIGTERM
        if not (has_died or isinstance(error, BrokenExecutor)):
            return False
        if not self.slot.stopping:
            sleep(_SIGNAL_SECONDS)
        return self.slot.stopping == "shutdown"

    def undo(self) -> None:
        """Discard what a failed task has written and sent. What its errbacks do next still commits.

        This can be needed even after the function has returned. Celery sends the chain's next step
        before it serialises the result, and serialising can fail.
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
            with Scoped(committed_run, self):
                call_logged(function)
            self.slot.reset_stopwatch()
        if functions and self.claims:
            # Celery's clean-up has already run, so release these functions' connections here.
            framework.current().drop_old_connections()


_current: ContextVar[Run | None] = ContextVar("taskqueues_run", default=None)

current_run = _current.get


def _may_be_trouble(error: BaseException) -> bool:
    if isinstance(error, CalledProcessError):
        return error.returncode in _BY_SIGTERM
    kinds = NoSessionFree | DatabaseUnavailable | BrokenExecutor
    return isinstance(error, kinds) or found_database_busy(error)


# Set while the functions that have waited for a run's commit are called.
committed_run: ContextVar[Run | None] = ContextVar("taskqueues_committed", default=None)


def running(run: Run) -> Scoped[Run | None]:
    return Scoped(_current, run)


def current_claim() -> Claim | None:
    return run.claim if (run := current_run()) else None


def current_wait_out() -> OutageRetry | None:
    return run.retry_during_outage if (run := current_run()) and run.claims else None
