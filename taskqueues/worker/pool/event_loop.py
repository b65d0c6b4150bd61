"""Running an `async def` task's coroutine, so that it can be cancelled and leaves nothing behind.

The asyncio pool runs it on the loop that all its jobs share. Every other pool gives each of its
processes or threads a loop, which runs one job at a time.
"""

import asyncio
import os
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from greenlet import getcurrent

from taskqueues.db import framework
from taskqueues.db.context import Scoped
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.running.children import CLEAN_UP_SECONDS, Children, children_of_current_job
from taskqueues.running.run import Stopped, current_claim, current_run
from taskqueues.running.shared_clients import close_shared_clients
from taskqueues.worker.asyncio_pool.bridge import Bridge, Job, Runner

_PAUSE = 0.01
_LOOP_IS_BUSY = "its gevent worker was running another async job"


class _Loops(threading.local):
    # Keyed by pid, since a loop inherited through a fork shares its selector with the parent.
    def __init__(self) -> None:
        self.by_pid: dict[int, asyncio.AbstractEventLoop] = {}


_loops = _Loops()
_is_on_own_loop = ContextVar("taskqueues_on_own_loop", default=False)
_all_loops: dict[int, WeakSet[asyncio.AbstractEventLoop]] = {}


def run_to_end(coroutine: Coroutine[object, object, object]) -> object:
    """Run the coroutine, and return its value. Raise what it has been interrupted with, if any."""
    try:
        _wait_for_other_greenlets()
        if _a_loop_is_running():
            raise TaskQueuesError(
                "an async task cannot run inside another event loop; await the task itself, and in "
                "an async test `await asyncio.to_thread(drain)`"
            )
    except BaseException:
        coroutine.close()
        raise
    body = _Body(coroutine)
    try:
        if isinstance(runner := getcurrent(), Runner):
            return runner.step_through(body.run(runner))
        with Scoped(_is_on_own_loop, True):
            return _on_own_loop(body)
    finally:
        if body.interruption:
            raise body.interruption from None


def _wait_for_other_greenlets() -> None:
    """gevent's greenlets share a thread, on which only one loop can run. Let that job end first."""

    def is_another_jobs() -> bool:
        return asyncio._get_running_loop() in _all_loops.get(os.getpid(), ())

    if is_another_jobs() and not _is_on_own_loop.get() and (run := current_run()):
        settings, began = run.servers.settings, time.monotonic()
        with run.slot.stopwatch_paused():
            while is_another_jobs():
                # A gateway counts the wait towards the time limit, and allows a lease on top.
                has_waited_long = time.monotonic() - began > settings.lease_seconds
                if has_waited_long and settings.gateway_url and run.claims:
                    run.leave(Ending(run.claims[0].id, Outcome.REQUEUED, _LOOP_IS_BUSY))
                time.sleep(_PAUSE)


def close_own_loops(**_: object) -> None:
    """Close the shared clients of this process's loops, as it exits."""
    for loop in list(_all_loops.pop(os.getpid(), ())):
        if not (loop.is_running() or loop.is_closed()):
            with suppress(TimeoutError):
                loop.run_until_complete(asyncio.wait_for(close_shared_clients(), CLEAN_UP_SECONDS))


class _Body:
    """One run of a task's coroutine."""

    def __init__(self, coroutine: Coroutine[object, object, object]) -> None:
        self._coroutine = coroutine
        self._slot = run.slot if (run := current_run()) else None
        self._is_running = False
        self.has_left_nothing = False
        self.interruption: BaseException | None = None

    async def run(self, runner: Runner | None = None) -> object:
        task, slot = asyncio.current_task(), self._slot
        assert task

        def cancel(error: BaseException) -> None:
            if self._is_running:
                self.interruption = error
                task.cancel()
                if runner:
                    runner.job.abort_wait()

        children, self._is_running = Children(task), True
        if slot:
            slot.interrupt = lambda error: task.get_loop().call_soon_threadsafe(cancel, error)
        try:
            if slot and slot.is_stopped:
                self.interruption = Stopped()
                return self._coroutine.close()
            return await self._coroutine
        except Exception:
            if (run := current_run()) and run.parts and not (self.interruption or run.left_with):
                await run.parts.finish_steps()
            raise
        finally:
            self._is_running = False
            if slot:  # the reference cycle would leave each job to the garbage collector
                slot.interrupt = _too_late
            while task.cancelling():
                task.uncancel()
            self.has_left_nothing = await children.end()
            await framework.current().drop_old_async_connections()


def _too_late(_: BaseException) -> None:
    """Interrupt nothing. The coroutine has ended, and its job is about to."""


def _on_own_loop(body: _Body) -> object:
    loop = _loops.by_pid.pop(os.getpid(), None) or _new_loop()
    # Through the bridge, a job's wait can let its other asyncio tasks finish their steps.
    bridge, claim = Bridge(loop), current_claim()
    job = claim and Job(bridge, claim.task, claim.id)
    task = bridge.new_task(job, body.run()) if job else loop.create_task(body.run())
    try:
        return loop.run_until_complete(task)
    finally:
        # In a prefork process, a signal's exception can leave the loop with the job unfinished.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task], timeout=2 * CLEAN_UP_SECONDS))
        if task.done() and body.has_left_nothing:
            _loops.by_pid[os.getpid()] = loop
        else:  # they would go on during the next job
            loop.close()


def _new_loop() -> asyncio.AbstractEventLoop:
    def new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        children, runner = children_of_current_job(), getcurrent()
        if children and isinstance(runner, Runner):
            return children.adopt(runner.job.bridge.new_task(runner.job, coroutine, **options))
        task = asyncio.Task(coroutine, loop=loop, **options)
        return children.adopt(task) if children else task

    loop = asyncio.new_event_loop()
    loop.set_task_factory(new_task)
    _all_loops.setdefault(os.getpid(), WeakSet()).add(loop)
    return loop


def _a_loop_is_running() -> bool:
    return asyncio._get_running_loop() is not None
