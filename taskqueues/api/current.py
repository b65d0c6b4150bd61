"""`current_job()`: a running task's access to its own job, its checkpoint, steps and waits."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import iscoroutinefunction
from subprocess import Popen
from typing import Any, Generic, Literal, NoReturn, ParamSpec, TypeVar, cast, overload

from celery import Signature
from sqlalchemy.orm import Session

from taskqueues.api.options import Sendable
from taskqueues.celery_hooks import calls
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import from_json, to_json
from taskqueues.model.parsing.durations import CENTURY, Duration, to_seconds
from taskqueues.model.saved import CALL, EVENT, Kind, PartRequest, own_name
from taskqueues.model.text import check_name, show
from taskqueues.running.functions import checkpoints, steps, waits
from taskqueues.running.functions.parts import Parts, parts_of
from taskqueues.running.run import Run, current_run
from taskqueues.servers.remote_calls import call_of
from taskqueues.worker import programs

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def current_job() -> "CurrentJob":
    """Return the job that this thread or coroutine is running."""
    if run := current_run():
        return CurrentJob(run)
    raise TaskQueuesError(
        "no task is running here; call current_job() in the task's own thread, and pass it on"
    )


class CurrentJob:
    """The job that a task is running as.

    If the task was called directly, there is no job, and checkpoints and steps are only kept in
    memory.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> str:
        return self._claim("an id").id

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._run.claim.number if self._run.claim else 1

    @property
    def tags(self) -> dict[str, str]:
        return dict((self._run.claim and self._run.claim.tags) or {})

    @property
    def devices(self) -> dict[str, list[str]]:
        """The device units that the job holds, such as `{"gpu": ["0", "1"]}`."""
        return {name: list(units) for name, units in self._run.devices.items()}

    @property
    def session(self) -> Session:
        """The job's own transaction, which a bound task also has as `self.session`."""
        return self._run.session()

    @property
    def stopping(self) -> Literal["cancelled", "shutdown"] | None:
        """Why the task should stop soon, or None. This reads only memory, so check it freely."""
        return self._run.slot.stopping

    @property
    def checkpoint(self) -> Any:
        """The latest checkpoint that this attempt or an earlier one has saved, or None.

        Each step has its own, so a step never gets one that another step has saved.
        """
        return from_json(checkpoints.read(parts_of(self._run)))

    def save_checkpoint(self, value: object) -> None:
        """Commit a JSON value, together with what the job has written through its session.

        If the job has been cancelled or given to another worker, this ends the attempt instead.
        """
        self._refuse_in_batch("a checkpoint")
        encoded = to_json(value, "the checkpoint", self._run.servers.settings.max_payload_bytes)
        checkpoints.save(parts_of(self._run), encoded)

    def hand_back(self) -> NoReturn:
        """End this attempt and requeue the job, so that it can continue from its checkpoint.

        This counts as neither a retry nor a lost delivery. Whatever the task has written through
        its session since the last checkpoint is rolled back.
        """
        job_id = self._claim("anything to hand back").id
        self._run.leave(Ending(job_id, Outcome.HANDED_BACK, "its task handed it back"))

    def start_daemon(self, args: str | Sequence[Any], **options: Any) -> "Popen[Any]":
        """Start a program that is left running even if this job is stopped, such as a server.

        It takes the arguments of `subprocess.Popen`.
        """
        return programs.start_daemon(args, **options)

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function, and save its return value or its error under `name`.

        If an earlier attempt has saved this step, return or raise that without calling the
        function. What the function writes through the job's session commits together with the
        value. If the function is `async`, await what this returns.
        """
        self._refuse_in_batch("steps")
        step = steps.Step(
            parts_of(self._run), name, function, steps.shared_among(args, kwargs.values())
        )
        call: Any = partial(function, *args, **kwargs)
        return cast(T, step.run_async(call) if iscoroutinefunction(function) else step.run(call))

    def start(
        self,
        name: str,
        signature: Sendable[T],
        *,
        timeout: Duration | None = None,
        fail_fast: bool = False,
    ) -> "Call[T]":
        """Enqueue a job or a canvas, once, and return at once. See `call` for the options.

        Its jobs are cancelled if they have not ended when this job does.
        """
        return self._start(name, signature, timeout, fail_fast, is_awaited=False)

    def call(
        self,
        name: str,
        signature: Sendable[T],
        *,
        timeout: Duration | None = None,
        fail_fast: bool = False,
    ) -> T:
        """Enqueue a job or a canvas, once, wait for it, and return its result or raise its error.

        After `timeout`, its jobs are stopped and `WaitTimeout` is raised. With `fail_fast`, a
        group's first error is raised at once, and its other jobs are cancelled.
        """
        call: Call[T] = self._start(name, signature, timeout, fail_fast, is_awaited=True)
        return call.result()

    @overload
    def first(self, name: str, items: Iterable[str], timeout: Duration | None = None) -> str: ...

    @overload
    def first(
        self, name: str, items: "Iterable[Call[T]]", timeout: Duration | None = None
    ) -> "Call[T]": ...

    @overload
    def first(
        self, name: str, items: "Iterable[Call[Any] | str]", timeout: Duration | None = None
    ) -> "Call[Any] | str": ...

    def first(self, name: str, items: Iterable[Any], timeout: Duration | None = None) -> Any:
        """Wait until one of the items is ready, and return the one that was ready first.

        An item is a `Call` from `start`, or the name of an event. Get the winner's value with
        `result` or `wait_for`. Raise `WaitTimeout` if `timeout` passes first.
        """
        is_list = isinstance(items, Iterable) and not isinstance(items, str)
        if not (named := {self._item_name(item): item for item in (items if is_list else ())}):
            raise TaskQueuesError(f"first was given {show(items)}; give a list of calls or events")
        seconds = _seconds(timeout, "timeout")
        winner = json.loads(self._wait(name, Kind.FIRST, seconds, tuple(named)))
        if winner not in named:
            raise TaskQueuesError(
                f"{show(winner)} has won {show(name)}, but is no longer one of its items; "
                "give the changed part another name"
            )
        return named[winner]

    def sleep(self, name: str, duration: Duration) -> None:
        """Suspend the job until `duration` has passed since it first reached this call."""
        self._wait(name, Kind.SLEEP, max(to_seconds(duration, "the duration", least=-CENTURY), 0))

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """Suspend the job until its next event `name` comes, and return the event's value.

        Raise `WaitTimeout` if `timeout` passes first.
        """
        return from_json(self._wait(name, Kind.EVENT, _seconds(timeout, "timeout")))

    def defer(self, name: str, signature: Sendable[Any], *, only_on_failure: bool = False) -> None:
        """Enqueue a job or a canvas when this job ends, in whatever way, and exactly once.

        With `only_on_failure`, it is not sent if this job succeeds.
        """
        parts, complete = self._parts("deferred jobs"), self._with_jobs("defer", signature)
        part = PartRequest(parts.enter(name, Kind.DEFER), Kind.DEFER, is_awaited=False)
        waits.begin(parts, part._replace(only_on_failure=bool(only_on_failure)), complete)

    def _start(
        self, name: str, signature: Any, timeout: Duration | None, fail_fast: bool, is_awaited: bool
    ) -> "Call[Any]":
        parts, complete = self._parts("a way to wait"), self._with_jobs("call", signature)
        seconds = _seconds(timeout, "timeout")
        if is_awaited:
            waits.refuse_race(parts, name, is_bounded=seconds is not None)
        key = parts.enter(name, Kind.CALL)
        part = PartRequest(key, Kind.CALL, 0, is_awaited, seconds, fail_fast=bool(fail_fast))
        is_new = waits.begin(parts, part, complete)
        return Call(
            parts, key, signature, has_asked=is_new and is_awaited, is_bounded=seconds is not None
        )

    def _with_jobs(self, method: str, signature: object) -> Callable[[PartRequest], PartRequest]:
        if not isinstance(signature, Signature):
            raise TaskQueuesError(
                f"{method} was given {show(signature)}; give a signature: task.s(...)"
            )
        if self._run.servers.settings.gateway_url:
            return lambda part: part._replace(call=call_of(signature.app, signature))
        return partial(calls.with_jobs, self._run.servers, self._claim("calls"), signature)

    def _wait(
        self, name: str, kind: Kind, seconds: float | None, items: tuple[str, ...] = ()
    ) -> str:
        parts = self._parts("a way to wait")
        waits.refuse_race(parts, name, is_bounded=seconds is not None)
        part = PartRequest(parts.enter(name, kind), kind, seconds=seconds, items=items)
        return waits.value_of(parts, part, has_asked=waits.begin(parts, part, lambda same: same))

    def _item_name(self, item: object) -> str:
        if isinstance(item, Call) and item._parts is self._run.parts:
            return CALL + item._saved_as
        if isinstance(item, str):
            return EVENT + check_name(item, "the name of the event")
        raise TaskQueuesError(
            f"first was given {show(item)}; give what job.start has returned, or an event's name"
        )

    def _parts(self, what: str) -> Parts:
        self._claim(what)
        return parts_of(self._run)

    def _refuse_in_batch(self, what: str) -> None:
        if self._run.batch:
            raise TaskQueuesError(f"a batch task runs for many jobs, so it does not have {what}")

    def _claim(self, what: str) -> Claim:
        self._refuse_in_batch(what)
        if self._run.claim is None:
            raise TaskQueuesError(
                f"this task is not running as a job, so it does not have {what}; "
                "in a test, enqueue it and call drain()"
            )
        return self._run.claim


class Call(Generic[T_co]):
    """A job or a canvas that a function has started with `job.start`."""

    def __init__(
        self, parts: Parts, key: str, signature: Signature, *, has_asked: bool, is_bounded: bool
    ) -> None:
        self._parts, self._saved_as, self._signature = parts, key, signature
        self._is_bounded = is_bounded
        # True if the store has been asked for the result just now, so that it need not be again.
        self._has_asked = has_asked
        # Only the first `result` and the first `cancel` of an attempt commit or discard writes.
        self._is_awaited, self._is_cancelled = has_asked, False

    def __repr__(self) -> str:
        return f"<Call {self.name!r}>"

    @property
    def name(self) -> str:
        return own_name(self._saved_as)

    def result(self) -> T_co:
        """Wait for it as `job.call` does, and return its result or raise its error."""
        parts, part = self._parts, PartRequest(self._saved_as, Kind.CALL)
        parts.check(what := f"the result of the call {show(self.name)}")
        waits.refuse_race(parts, self.name, is_bounded=self._is_bounded)
        parts.errors.note_use_in_handler()
        has_asked = self._has_asked if self._is_awaited else waits.resume(parts, part)
        self._is_awaited, self._has_asked = True, False
        value = waits.value_of(parts, part, has_asked=has_asked)
        return cast(T_co, calls.typed_result(self._signature.app, self._signature, value, what))

    def cancel(self, *, terminate: bool = False) -> None:
        """Cancel its jobs that have not ended. If there were any, `result` raises an error.

        With `terminate`, their running tasks are stopped too.
        """
        self._parts.check(f"the cancelling of the call {show(self.name)}")
        self._parts.errors.note_next_part()
        if not (self._is_cancelled or (self._is_awaited and self._has_ended())):
            part = PartRequest(self._saved_as, Kind.CALL, is_awaited=False, cancel=True)
            waits.resume(self._parts, part._replace(terminate=bool(terminate)))
        self._is_cancelled = True

    def _has_ended(self) -> bool:
        return bool(self._parts.saved[self._saved_as].ended_at)


def _seconds(value: Duration | None, name: str) -> float | None:
    return None if value is None else max(to_seconds(value, name, least=-CENTURY), 0)
