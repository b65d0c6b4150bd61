"""Making each write through the job's session commit once, with the right part.

A step's writes commit with its value. The job has one transaction, so steps that run at the same
time take turns: the first to use the session keeps it until that step has been saved.

A write outside a step commits with the next part. Later attempts repeat that write, and reach that
part again. So reaching a part that is already saved rolls back whatever has not been committed.

A `.delay()` outside a step commits at once, and cannot be rolled back. So a function that has made
one may not be suspended.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field

from taskqueues import blocking
from taskqueues.db.fenced import call_logged
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.text import show
from taskqueues.producer.collect import current_collector
from taskqueues.running.functions import branches
from taskqueues.running.functions.discarded import DiscardedObjects
from taskqueues.running.run import Run, current_run


@dataclass(eq=False)
class RunningStep:
    run: Run
    name: str
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    # Set if it has taken over writes from outside a step. It rolls back only the step's own.
    undo: Callable[[], None] | None = None
    # True while its function has not been called.
    only_waits: bool = True


running_step: ContextVar[RunningStep | None] = ContextVar("taskqueues_step", default=None)


def step_of(run: Run) -> RunningStep | None:
    """Return the step that the calling code is in."""
    return step if (step := running_step.get()) and step.run is run else None


def note_send(run: Run | None, name: str, options: Mapping[str, object]) -> None:
    """Record a send that the function would repeat after a wait."""
    if not (run and run.request) or step_of(run) or run.is_job(options.get("task_id")):
        return
    collector = current_collector()
    if collector and (collector.transactional or collector.writes is run.follow_ups.writes):
        return
    joins = run.transaction.is_on_framework and options.get("transactional") is not False
    if not joins and options.get("idempotency_key") is None:
        run.sent_outside_steps = name


def refuse_to_resend(ending: Ending, sent: str | None) -> Ending:
    """Turn a suspension into a failure, if the function has sent a job outside its steps."""
    if ending.outcome != Outcome.SUSPENDED or sent is None:
        return ending
    return Ending(
        ending.id,
        Outcome.FAILED,
        f"the function has sent {show(sent)} outside a step, and would send it again after each "
        "wait; send it in a step, or for a job use job.call or job.defer",
    )


def call_after_commit(run: Run, functions: Iterable[Callable[[], object]]) -> None:
    """Call the functions that waited for a part's commit. No later attempt repeats their sends."""
    sent = run.sent_outside_steps
    for function in functions:
        call_logged(function)
    run.sent_outside_steps = sent


class SharedSession:
    def __init__(self, run: Run) -> None:
        self._run, self._transaction = run, run.transaction
        self._lock = threading.Lock()
        self._owner: RunningStep | None = None
        self._queue = deque[Future[None]]()
        # The branch that has used the session outside a step since the last commit.
        self._writer: branches.Lineage | None = None
        self.discarded = DiscardedObjects()
        run.transaction.wait_for_turn = self._wait_for_turn

    def reach(self, name: str, *, is_saved: bool) -> None:
        """Deal with the writes outside a step that have come before a part."""
        if self._owner:
            return
        is_siblings = self._writer and branches.are_siblings(self._writer, branches.lineage())
        if not ((is_saved or is_siblings) and self._transaction.has_changes()):
            return
        if is_siblings:
            raise TaskQueuesError(
                f"another asyncio task has written through the session outside a step, and that "
                f"could commit twice or never with {show(name)}; put the write in a step"
            )
        self._transaction.check_can_commit()
        self.discarded.roll_back(self._transaction)
        self._writer = None

    def begin(self, step: RunningStep) -> None:
        if not self._owner:
            self._transaction.gather()
        if self._transaction.is_open and self._take(step):
            step.undo = self._transaction.savepoint()

    def is_for(self, step: RunningStep | None) -> bool:
        """Say whether the uncommitted writes belong to this step, or with None, to no step."""
        if step is None or self._owner:
            return self._owner is step
        # A step may have written in ways that we do not see, as from a thread of its own.
        return not self._writer and self._take(step)

    def note_commit(self) -> None:
        self._writer = None

    def undo(self, step: RunningStep) -> None:
        if self.is_for(step):
            (step.undo or self._transaction.roll_back)()

    def end(self, step: RunningStep) -> None:
        with self._lock:
            if self._owner is step:
                self._owner = None
        self._wake_next()

    def _take(self, step: RunningStep | None) -> bool:
        with self._lock:
            self._owner = self._owner or step
            return self._owner is step

    def _wait_for_turn(self) -> None:
        step = step_of(self._run)
        if (step and step is self._owner) or not (step or current_run() is self._run):
            return
        try:
            while not self._take(step):
                self._wait_for_owner()
        finally:
            self._wake_next()
        if step is None:
            self._writer = branches.lineage()
        elif self._writer:
            step.undo = self._transaction.savepoint()

    def _wait_for_owner(self) -> None:
        if not branches.can_wait():
            raise TaskQueuesError(
                "two steps are using the job's session at once, on an event loop that the task has "
                "started; make the task itself `async def`, and they will take turns"
            )
        self._queue.append(turn := Future[None]())
        try:
            if self._owner:
                blocking.wait(turn)
        finally:
            branches.wake(turn)

    def _wake_next(self) -> None:
        with self._lock:
            while self._queue and not self._owner:
                if not (turn := self._queue.popleft()).done():
                    return branches.wake(turn)
        return None
