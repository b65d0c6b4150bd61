"""Running synchronous code in an asyncio task, so that it can wait without blocking the loop.

Celery's tracer is synchronous, and so are calls such as `.delay()` and `self.session.execute()`. So
each asyncio task runs its code in a greenlet, a `Runner`. Whenever that code has to wait, the
runner switches back to `_drive`, which awaits on its behalf. SQLAlchemy's asyncio support works in
the same way.

A synchronous call still looks synchronous to its own job. While it waits, the job's other asyncio
tasks do not run, and a cancellation is held back until the next `await`.
"""

import asyncio
import math
import time
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar, cast

from greenlet import getcurrent

from taskqueues.blocking import Suspendable
from taskqueues.running.run import current_run

T = TypeVar("T")

# Why a runner has switched back: its function has returned or raised, its coroutine awaits
# something, or a synchronous call waits for a `Future`.
_RETURNED, _RAISED, _AWAITS, _WAITS = range(4)
# A step that takes this long does not count towards the time limits of other jobs.
_STALL_SECONDS = 0.05
_MOST_IDLE_RUNNERS = 512

_unlimited_threads = ThreadPoolExecutor(2**20, "taskqueues-statement")


class Threads(ThreadPoolExecutor):
    """A limited number of threads, for which a job with an open session never has to wait.

    They might all be waiting for that session's locks, or for its place.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if (run := current_run()) and run.transaction.is_open:
            return _unlimited_threads.submit(function, *args, **kwargs)
        return super().submit(function, *args, **kwargs)


class Job:
    """What the asyncio tasks of one job have in common."""

    # While one of them is in a synchronous call: the future for which the others wait.
    turn_ends: Future[None] | None = None
    abort: Callable[[], object] | None = None
    has_aborted = False

    def __init__(self, bridge: "Bridge", task: str, job_id: str | None) -> None:
        self.bridge, self.task, self.id = bridge, task, job_id
        # The part of the bridge's `stalled` that came before the job, or that it has caused.
        self.stalled = bridge.stalled

    def abort_wait(self) -> None:
        """End a synchronous call that may wait for long, because the job is being stopped."""
        if self.abort:
            self.has_aborted = True
            self.abort()

    def stalled_by_others(self) -> float:
        """Return for how many seconds other jobs have blocked the loop. Any thread may ask."""
        job, seconds = self.bridge.current_step()
        is_stalled = job is not self and seconds > _STALL_SECONDS
        return self.bridge.stalled - self.stalled + (seconds if is_stalled else 0)


class Bridge:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        threads: Threads | None = None,
        on_stall: Callable[[Job, float], None] = lambda _, __: None,
    ) -> None:
        """Without `threads`, the loop has only one job, and a call to a server simply blocks it."""
        self.loop, self.threads = loop, threads
        # The total seconds of the steps that have blocked the loop.
        self.stalled = 0.0
        self._on_stall = on_stall
        self._step: tuple[Job | None, float] = None, math.inf
        self._idle: list[Runner] = []

    def current_step(self) -> tuple[Job | None, float]:
        """Return the job whose code the loop is running now, and for how long it has been."""
        job, began = self._step
        return job, time.monotonic() - began

    async def call(self, job: Job, function: Callable[[], T]) -> T:
        """Call a synchronous function. It sees no running loop, as in any other pool."""
        return cast(T, await self._drive(job, partial(_without_loop, function)))

    async def run(self, job: Job, coroutine: Coroutine[Any, Any, T]) -> T:
        def step_through() -> object:
            return cast(Runner, getcurrent()).step_through(coroutine)

        return cast(T, await self._drive(job, step_through))

    def new_task(self, job: Job, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        if not asyncio.iscoroutine(coroutine):
            raise TypeError(f"a coroutine was expected, got {coroutine!r}")
        task = asyncio.Task(self.run(job, coroutine), loop=self.loop, **options)
        # If the task is cancelled before its first step, nothing else would touch the coroutine.
        task.add_done_callback(lambda _: coroutine.close())
        return task

    @types.coroutine
    def _drive(self, job: Job, function: Callable[[], object]) -> Generator[Any, None, object]:
        runner = self._idle.pop() if self._idle else Runner()
        runner.job, runner.gr_context = job, getcurrent().gr_context
        given: object = function
        own_turn, held_back = None, None
        while True:
            while job.turn_ends is not own_turn:
                held_back = (yield from self._until_done(job.turn_ends)) or held_back
            reason, value = self._run_step(job, runner, given)
            given = None
            if reason == _WAITS:
                own_turn = job.turn_ends = own_turn or Future()
                held_back = (yield from self._until_done(value)) or held_back
                # The aborted call's error stands for the cancellation. A second one would hit the
                # `finally` blocks.
                if job.has_aborted and (value.cancelled() or value.exception()):
                    held_back = None
                job.has_aborted = False
                continue
            if own_turn:
                job.turn_ends = None
                own_turn.set_result(None)
                own_turn = None
            if reason != _AWAITS:
                break
            # `asyncio.timeout` withdraws its cancellation if its block has ended meanwhile.
            if held_back and (task := asyncio.current_task()) and task.cancelling():
                task.uncancel()
                task.cancel(*held_back.args)
            held_back = None
            try:
                yield value
            except GeneratorExit:
                raise
            except BaseException as error:  # noqa: BLE001 - it is raised in the coroutine
                given = error
        runner.gr_context = None
        if self.threads and len(self._idle) < _MOST_IDLE_RUNNERS:
            self._idle.append(runner)
        else:  # Python cannot collect a greenlet that is suspended
            runner.throw()
        if reason == _RAISED:
            raise value
        return value

    def _run_step(self, job: Job, runner: "Runner", given: object) -> tuple[int, Any]:
        runner.parent = getcurrent()
        self._step = job, (began := time.monotonic())
        answer: tuple[int, Any] = runner.switch(given)
        asyncio._set_running_loop(self.loop)
        if (seconds := time.monotonic() - began) > _STALL_SECONDS:
            self.stalled += seconds
            job.stalled += seconds
            self._on_stall(job, seconds)
        self._step = None, math.inf
        return answer

    def _until_done(self, future: Any) -> Generator[Any, None, asyncio.CancelledError | None]:
        """Wait for a thread's `Future` whatever happens. Return any cancellation that has come."""
        cancellation, loop = None, self.loop

        def wake() -> None:
            if not waiter.done():
                waiter.set_result(None)

        future.add_done_callback(lambda _: loop.call_soon_threadsafe(wake))
        waiter = loop.create_future()
        while not future.done():
            try:
                yield from waiter
            except asyncio.CancelledError as error:
                cancellation, waiter = error, loop.create_future()
        return cancellation


class Runner(Suspendable):
    job: Job

    def run(self, function: Callable[[], object]) -> None:
        """Call one function after another. A new greenlet for each would cost a stack."""
        while True:
            function = self._switch_back(*_outcome_of(function))

    def step_through(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine here, as a part of the current asyncio task, and return its value."""
        outer, error = asyncio._get_running_loop(), None
        asyncio._set_running_loop(self.job.bridge.loop)
        try:
            while True:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
                error = self._switch_back(_AWAITS, awaited)
        except StopIteration as returned:
            return cast(T, returned.value)
        finally:
            asyncio._set_running_loop(outer)

    def wait(self, future: Future[None]) -> None:
        # Several of a job's tasks may wait for it, so one's cancellation must not cancel it.
        done = asyncio.wrap_future(future, loop=self.job.bridge.loop)
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        self.step_through(asyncio.wait([done]))

    def call(self, function: Callable[[], T], abort: Callable[[], object] | None = None) -> T:
        if not self.job.bridge.threads:
            return function()
        threads = _unlimited_threads if abort else self.job.bridge.threads
        future = threads.submit(copy_context().run, function)
        return self._wait(future, abort and partial(_unlimited_threads.submit, abort))

    def sleep(self, seconds: float) -> None:
        if not self.job.bridge.threads:
            time.sleep(seconds)
            return

        def ring() -> None:
            if woken.set_running_or_notify_cancel():
                woken.set_result(None)

        woken = Future[None]()
        self.job.bridge.loop.call_later(seconds, ring)
        try:
            self._wait(woken, woken.cancel)
        except CancelledError:
            raise asyncio.CancelledError from None

    def _wait(self, future: Future[T], abort: Callable[[], object] | None) -> T:
        self.job.abort = abort
        self._switch_back(_WAITS, future)
        self.job.abort = None
        return future.result()

    def _switch_back(self, reason: int, value: object) -> Any:
        loop = asyncio._get_running_loop()
        given = cast(Any, self.parent).switch(reason, value)
        if reason >= _AWAITS:
            asyncio._set_running_loop(loop)
        return given


def _outcome_of(function: Callable[[], object]) -> tuple[int, object]:
    try:
        return _RETURNED, function()
    except BaseException as error:  # noqa: BLE001 - `_drive` raises it
        return _RAISED, error


def _without_loop(function: Callable[[], T]) -> T:
    """Django refuses its synchronous ORM, as in a hook, in a thread that has a running loop."""
    asyncio._set_running_loop(None)
    return function()
