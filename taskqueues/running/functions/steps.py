"""Running a step and saving its value or its error."""

import asyncio
import sys
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import iscoroutine
from itertools import islice
from typing import Any

from celery import states
from celery.exceptions import TaskPredicate

from taskqueues.db.context import Scoped
from taskqueues.errors import TaskQueuesError
from taskqueues.model.messages.exceptions import is_cancellation
from taskqueues.model.messages.results import encode_error
from taskqueues.model.messages.typed import ValueType
from taskqueues.model.saved import Kind, Saved
from taskqueues.model.text import show
from taskqueues.running.functions import branches
from taskqueues.running.functions.parts import Parts
from taskqueues.running.functions.writes import RunningStep, call_after_commit, running_step
from taskqueues.servers.client import BodyRefused

_SPARE_SECONDS = 10
_OUTLINE_ITEMS = 1000
# The time that saved steps in other branches get to win a race, before a timeout is repeated.
_RACE_SECONDS = 0.02


def shared_among(*groups: Collection[object]) -> list[object]:
    """Return the lists and dicts in these that something else refers to as well.

    Nobody can tell whether a step has changed the others, such as a literal or a copy.
    """
    found, left = list[object](), deque(groups)
    for _ in range(_OUTLINE_ITEMS // 10):
        if not left:
            break
        values = tuple(islice(left.popleft(), _OUTLINE_ITEMS // 10))
        # Three references come from the group, from `values` and from `map`.
        for count, value in zip(list(map(sys.getrefcount, values)), values, strict=True):
            if isinstance(value, list | dict) and count > 3:
                found.append(value)
            elif isinstance(value, list | dict):
                left.append(value.values() if isinstance(value, dict) else value)
    return found


class Step:
    def __init__(
        self, parts: Parts, name: str, function: Callable[..., object], arguments: list[object]
    ) -> None:
        self._arguments = arguments
        self._parts, self._name, self._type = parts, name, ValueType(function)
        self._key = parts.enter(name, Kind.STEP)
        self._value: object = None

    def run(self, call: partial[object]) -> Any:
        if saved := self._reach(call):
            self._parts.order.wait_for_turn(self._key)
            return self._replay(saved)
        with self._running() as step, self._saving(step) as keep:
            self._parts.order.wait_for_turn(self._key)
            step.only_waits = False
            # A later attempt would skip the function, and so could not know to return an awaitable.
            if iscoroutine(value := call()):
                value.close()
                raise TaskQueuesError(
                    f"the function of the step {show(self._name)} returned a coroutine; "
                    "give the `async def` function itself, followed by its arguments, or if that "
                    "has a decorator, an `async def` of your own that awaits it"
                )
            keep(value)
        return self._value

    def run_async(self, start: partial[Awaitable[object]]) -> Coroutine[Any, Any, Any]:
        coroutine = self._parts.unbegun[self._name] = self._run_async(start)
        return coroutine

    async def _run_async(self, start: partial[Awaitable[object]]) -> Any:
        self._parts.unbegun.pop(self._name, None)
        saved = self._reach(start)
        if saved and not is_cancellation(saved.error):
            await self._parts.order.await_turn(self._key)
            return self._replay(saved)
        with self._running() as step:
            if saved:
                await self._wait_to_be_cancelled(saved)
            with self._saving(step) as keep:
                await self._parts.order.await_turn(self._key)
                step.only_waits = False
                keep(await start())
        return self._value

    @property
    def _what(self) -> str:
        return f"the value of the step {show(self._name)}"

    def _outline_of_arguments(self) -> list[object] | None:
        """Return enough of the lists and dicts among them to notice a change.

        Return None if another branch is running, since that may change them too.
        """
        if len(self._parts.running) > 1 or branches.has_several():
            return None
        outline, left = list[object](), deque(self._arguments)
        while left and len(outline) < _OUTLINE_ITEMS:
            if isinstance(value := left.popleft(), list | dict):
                # Merely reading a `defaultdict` can make it grow.
                if isinstance(value, defaultdict):
                    continue
                outline.append(len(value))
                members = value.values() if isinstance(value, dict) else value
                left.extend(islice(members, _OUTLINE_ITEMS // 10))
            else:
                outline.append(value if isinstance(value, str | int | float) else None)
        return outline

    def _reach(self, call: partial[Any]) -> Saved | None:
        """Return the step's row if it has an outcome."""
        self._parts.leave_if_left()
        saved = self._parts.saved.get(self._key)
        self._parts.reach(self._key, is_saved=saved is not None)
        if saved and saved.ended_at:
            return saved
        # If the step runs again, its arguments were read before the discarded ids were hidden.
        self._parts.check_discarded([*call.args, *call.keywords.values()] if saved else ())
        return None

    def _replay(self, saved: Saved) -> Any:
        if saved.error:
            raise self._parts.errors.error_of(saved)
        return self._type.decode(saved.value or "null", self._what)

    async def _wait_to_be_cancelled(self, saved: Saved) -> None:
        """The function once cancelled this step and went on, as after `asyncio.timeout`.

        Only the function can do so again, so a timeout that would have passed by then is brought
        forward, once the parts that beat it have been replayed. If the function takes longer than
        all of its steps together did, its code has changed, and the step is run.
        """
        steps = (x for x in self._parts.saved.values() if x.kind == Kind.STEP)
        spans = (x.ended_at - x.started_at for x in steps if x.ended_at and x.started_at)
        took = saved.ended_at - saved.started_at if saved.ended_at and saved.started_at else None
        ends = {x.name: x.ended_at for x in self._parts.saved.values() if x.ended_at}
        earlier = {name for name, at in ends.items() if at <= ends[saved.name]}
        deadline = time.monotonic() + sum(x.total_seconds() for x in spans) + _SPARE_SECONDS
        try:
            while self._parts.order.next_name in earlier and time.monotonic() < deadline:
                await asyncio.sleep(_RACE_SECONDS)
            await asyncio.sleep(_RACE_SECONDS)
            branches.time_out_now(took.total_seconds() * 1.1 if took else 0)
            await asyncio.sleep(deadline - time.monotonic())
        except asyncio.CancelledError as error:
            self._parts.errors.add(error, saved)
            raise

    @contextmanager
    def _running(self) -> Iterator[RunningStep]:
        """Keep the job from being suspended during the block."""
        parts = self._parts
        parts.running.add(step := RunningStep(parts.run, self._key))
        try:
            with Scoped(running_step, step):
                yield step
        finally:
            parts.session.end(step)
            parts.running.discard(step)
            if not parts.running:
                parts.wake_waiting()
        # If these waited for the job's end and the attempt failed, they would be lost, since the
        # step never runs again.
        if parts.run.claim:
            call_after_commit(parts.run, step.after_commit)
        else:
            parts.run.after_commit += step.after_commit

    @contextmanager
    def _saving(self, step: RunningStep) -> Iterator[Callable[[object], None]]:
        """Save the value that the block passes to the function that this yields, or its error."""
        parts, began, encoded = self._parts, time.monotonic(), list[str]()

        before = self._outline_of_arguments()

        def keep(value: object) -> None:
            if before and (after := self._outline_of_arguments()) and before != after:
                parts.fail(
                    f"the step {show(self._name)} has changed a list or a dict that it was given, "
                    "which a later attempt would not do; return the new value, or give it a copy"
                )
            limit = parts.run.servers.settings.max_result_bytes
            text, self._value = self._type.encode(value, self._what, limit)
            encoded.append(text)
            if parts.session.is_for(step):  # a broken constraint is this step's error
                parts.run.transaction.prepare()

        parts.session.begin(step)
        try:
            yield keep
        except (Exception, asyncio.CancelledError) as error:
            parts.session.undo(step)
            self._save_error(step, error, time.monotonic() - began)
            raise
        row = Saved(self._key, Kind.STEP, encoded[0])
        try:
            parts.save([row], time.monotonic() - began, with_session=parts.session.is_for(step))
        except BodyRefused as error:
            self._save_error(step, error, time.monotonic() - began)
            raise
        parts.note_progress()

    def _save_error(self, step: RunningStep, error: BaseException, seconds: float) -> None:
        parts = self._parts
        if isinstance(error, TaskPredicate):  # such as `self.retry`, which ends the attempt
            return parts.free_name(self._key)
        if trouble := parts.run.ending_if_not_at_fault(error):
            parts.leave(trouble)
        text = "".join(traceback.format_exception(error))
        row = Saved(self._key, Kind.STEP, error=encode_error(states.FAILURE, error, text).record)
        parts.errors.add(error, row)
        if isinstance(error, asyncio.CancelledError):
            return parts.cancelled.append((row, seconds, bool(step.undo)))
        return parts.save([row], seconds, with_session=parts.session.is_for(step))
