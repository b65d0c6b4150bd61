"""`Parts`: what one attempt knows of its job's parts. It names them, and commits them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from concurrent.futures import Future
from inspect import CORO_CREATED, getcoroutinestate
from typing import Any, NoReturn

from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.exceptions import is_cancellation
from taskqueues.model.saved import CHECKPOINT, MOST_PARTS, Kind, Saved, own_name, saved_name
from taskqueues.model.text import check_name, show
from taskqueues.running.functions import branches
from taskqueues.running.functions.order import SavedOrder
from taskqueues.running.functions.raised import RaisedErrors
from taskqueues.running.functions.writes import (
    RunningStep,
    SharedSession,
    call_after_commit,
    step_of,
)
from taskqueues.running.run import NO_LONGER_OURS, Run, Stopped

logger = logging.getLogger(__name__)

# The most seconds for which a failed function waits for its running steps.
_LONGEST_FINISH = 60

# A function that stores parts and returns their rows. It stores nothing, and returns nothing, if
# the job is no longer running under the claim.
Write = Callable[[Claim, FencedSession | None], Sequence[Saved]]


def parts_of(run: Run) -> "Parts":
    run.parts = run.parts or Parts(run)
    return run.parts


def _in_order_of_outcome(saved: list[Saved]) -> list[str]:
    """A cancelled step has no outcome to return, and nor has a call that nothing has asked for."""
    given = (x for x in saved if x.name and x.is_awaited and not is_cancellation(x.error))
    return [name for _, name in sorted((x.ended_at, x.name) for x in given if x.ended_at)]


class Parts:
    def __init__(self, run: Run) -> None:
        claim, found = run.claim, []
        if claim and claim.number > 1:
            found = run.retry_during_outage(lambda: run.servers.saved(claim))
        self.run = run
        self.saved = {each.name: each for each in found}
        self.errors, self.session = RaisedErrors(found), SharedSession(run)
        self.order = SavedOrder(_in_order_of_outcome(found))
        # The names under which the parts that this attempt has reached are saved.
        self.reached: set[str] = set()
        self.running: set[RunningStep] = set()
        # The name of each wait that is not over, by the branch that is in it.
        self.waiting: dict[object, str] = {}
        # The waiting branches' signals, which are woken when the last running step has ended.
        self.signals: set[Future[None]] = set()
        # The steps that were cancelled, each with its duration, and whether it had taken over
        # writes. They are saved only if the function goes on without them.
        self.cancelled: list[tuple[Saved, float, bool]] = []
        # When a branch last began a part, or finished one.
        self.active_at = time.monotonic()
        # What `job.step` has returned for the function to await, by name, until that is begun.
        self.unbegun: dict[str, Coroutine[Any, Any, object]] = {}
        self._is_failing = False
        self._uses: dict[str, int] = {}
        self.committing = threading.RLock()

    def enter(self, name: str, kind: Kind) -> str:
        """Record that the attempt has reached a part, and return the name to save it under."""
        self.check(f"the {kind} {show(check_name(name, f'the name of the {kind}'))}")
        uses = self._uses.get(name, 0)
        self.errors.note_next_part()
        self.save_cancelled()
        if uses and not self._may_repeat(saved_name(name, uses), kind):
            raise TaskQueuesError(
                f"the name {show(name)} is used twice in one attempt; give each part its own, "
                "and in a loop add the round's number"
            )
        saved = self.saved.get(key := saved_name(name, uses + 1))
        if saved and saved.kind != kind:
            raise TaskQueuesError(
                f"this job has saved {show(name)} as a part of the kind {saved.kind}, not {kind}; "
                "give the new part another name"
            )
        if saved is None and self.number_of(key) > MOST_PARTS:
            raise TaskQueuesError(
                f"{show(name)} is over the limit of {MOST_PARTS:,} parts for one job; "
                "use a checkpoint for a long loop, or go on in a new job with self.replace"
            )
        self._uses[name] = uses + 1
        self.reached.add(key)
        self.active_at = time.monotonic()
        return key

    def reach(self, key: str, *, is_saved: bool, goes_on: bool = False) -> None:
        """Deal with what the function has written outside steps since its previous part.

        With `goes_on`, the function does not wait here, so it may still be repeating old code.
        """
        discarded = self.session.discarded
        self.session.reach(own_name(key), is_saved=is_saved)
        if is_saved and discarded and self._has_caught_up:
            discarded.watch()
            if not goes_on:
                discarded.hide_ids()

    def check_discarded(self, arguments: Collection[object] = ()) -> None:
        if reason := self.session.discarded.misuse(arguments):
            self.fail(reason)

    def free_name(self, key: str) -> None:
        """Undo `enter`, for a part of which nothing has been saved."""
        if key not in self.saved:
            self._uses[own_name(key)] -= 1

    def check(self, what: str) -> None:
        """Raise if the calling code cannot have a part."""
        run = self.run
        self.leave_if_left()
        if self._is_failing:
            raise asyncio.CancelledError
        if step := step_of(run):
            raise TaskQueuesError(
                f"{what} is inside the step {show(own_name(step.name))}, which is saved whole; "
                "move it out, or call that step's function directly"
            )
        if run.claim and run.without_parts:
            raise TaskQueuesError(
                f"{what} is in {run.without_parts}, which cannot have steps or wait; "
                "enqueue a task that does this"
            )

    def number_of(self, key: str) -> int:
        if saved := self.saved.get(key):
            return saved.number
        return len(self.saved) if CHECKPOINT in self.saved else len(self.saved) + 1

    def save(self, rows: Sequence[Saved], seconds: float = 0, *, with_session: bool) -> None:
        """Commit steps or a checkpoint. Without a job, as in a direct call, keep them in memory."""

        def write(claim: Claim, transaction: FencedSession | None) -> Sequence[Saved]:
            return numbered if self.run.servers.save(claim, numbered, seconds, transaction) else []

        with self.committing:
            numbered = [x._replace(number=self.number_of(x.name)) if x.name else x for x in rows]
            if self.run.claim:
                self.commit(write, with_session=with_session)
            else:
                self.saved.update((each.name, each) for each in numbered)

    def save_cancelled(self) -> None:
        while self.cancelled:
            row, seconds, has_session = self.cancelled.pop(0)
            self.save([row], seconds, with_session=has_session and self.session.is_for(None))

    def commit(self, write: Write, *, with_session: bool) -> None:
        """Commit `write`. If this worker has lost the job, end the attempt instead."""
        run, claim = self.run, self.run.claim
        assert claim
        self.leave_if_left()
        self.check_discarded()
        with self.committing:
            if with_session:
                run.transaction.gather()
            if with_session and run.transaction.is_open:
                rows = self._commit_with_session(claim, write)
            else:
                rows = run.retry_during_outage(lambda: write(claim, None))
            self.saved.update((each.name, each) for each in rows)
        if not rows:
            self.leave(Ending(claim.id, Outcome.INTERRUPTED, NO_LONGER_OURS))
        if with_session:
            self.session.note_commit()
        hooks, run.transaction.on_commit = run.transaction.on_commit, []
        call_after_commit(run, hooks)

    def note_progress(self) -> None:
        """A part has succeeded, so the job's retries are counted anew. The store does the same."""
        self.active_at = time.monotonic()
        if self.run.claim and self.run.request:
            self.run.request.retries = 0

    def leave(self, ending: Ending) -> NoReturn:
        """End the attempt now, in all of the function's branches."""
        if not self.run.left_with:
            self.run.left_with = ending
            branches.cancel_root()
            self.wake_waiting()
        self.run.leave(ending)

    def fail(self, reason: str) -> NoReturn:
        """Fail the job for a mistake in its function.

        An exception would not do. A retry could repeat a step's effect, and a branch's exception
        may never be read.
        """
        if not self.run.claim:
            raise TaskQueuesError(reason)
        self.leave(Ending(self.run.claim.id, Outcome.FAILED, reason))

    def leave_if_left(self) -> None:
        """Raise if the attempt is over. A step in a `finally` block must not run in that case."""
        if self.run.left_with:
            self.run.leave(self.run.left_with)
        if self.run.slot.is_stopped:
            raise asyncio.CancelledError if asyncio._get_running_loop() else Stopped

    async def finish_steps(self) -> None:
        """The function has failed. Let its running steps be saved, or a retry would repeat them."""
        self._is_failing, deadline = True, time.monotonic() + _LONGEST_FINISH
        while any(not x.only_waits for x in list(self.running)) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def check_return(self) -> None:
        """Raise if the function has returned in a way that would pass for success, but is none."""
        if reason := self.session.discarded.misuse():
            raise TaskQueuesError(reason)
        saved = self.saved.values()
        has_acted = any(x.kind == Kind.CALL or (x.kind == Kind.STEP and x.value) for x in saved)
        has_begun = self.reached - {x.name for x in saved if x.kind == Kind.DEFER}
        if has_acted and not has_begun and CHECKPOINT not in self.saved:
            raise TaskQueuesError(
                "the function has returned before its first part, though an earlier attempt went "
                "further; move what it reads there, such as a row's status, into a step"
            )
        for name, coroutine in self.unbegun.items():
            if getcoroutinestate(coroutine) == CORO_CREATED:
                coroutine.close()
                raise TaskQueuesError(f"the step {show(name)} is async, but was never awaited")

    @property
    def has_deferred(self) -> bool:
        return any(each.kind == Kind.DEFER for each in self.saved.values())

    def wake_waiting(self) -> None:
        for signal in list(self.signals):
            branches.wake(signal)

    def completed(self, ending: Ending) -> Ending:
        """Return the attempt's ending with what the store must know about its parts."""
        if any(each.kind in (Kind.CALL, Kind.DEFER) for each in self.saved.values()):
            ending = ending._replace(has_dependants=True)
        if ending.outcome in (Outcome.SUCCEEDED, Outcome.SUSPENDED):
            self._warn_of_skipped_parts(ending.id)
            return ending
        waits, steps = self.errors.to_open_again(has_caught_up=self._has_caught_up)
        return ending._replace(failed_waits=waits, failed_steps=steps)

    @property
    def _has_caught_up(self) -> bool:
        return self.saved.keys() <= {CHECKPOINT, *self.reached}

    def _may_repeat(self, earlier: str, kind: Kind) -> bool:
        """A name can be used again after an error, and to wait for the next event."""
        saved = self.saved.get(earlier)
        return bool(saved and saved.kind == kind and (saved.error or kind == Kind.EVENT))

    def _commit_with_session(self, claim: Claim, write: Write) -> Sequence[Saved]:
        try:
            return write(claim, self.run.transaction)
        except Exception as error:
            # If the connection failed, the commit may or may not have happened. Only a new attempt,
            # which reloads the saved parts, can know. So end this one.
            if trouble := self.run.ending_if_not_at_fault(error):
                self.leave(trouble)
            raise

    def _warn_of_skipped_parts(self, job_id: str) -> None:
        # A function that continues from a checkpoint skips parts on purpose.
        if CHECKPOINT not in self.saved and (skipped := self.saved.keys() - self.reached):
            logger.warning(
                "Job %r has saved parts that its function no longer reaches: %s. "
                "If a part was renamed, it has been done again. If the function has taken another "
                "branch, move what it reads into a step",
                job_id,
                show(sorted(set(map(own_name, skipped)))),
            )
