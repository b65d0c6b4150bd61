"""Running `async def` tasks, on an event loop that lasts as long as its thread."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Coroutine

from taskqueues.db import framework
from taskqueues.errors import TaskQueuesError

logger = logging.getLogger(__name__)


class _Loops(threading.local):
    # Keyed by pid, since a loop inherited through a fork shares its selector with the parent.
    def __init__(self) -> None:
        self.by_pid: dict[int, asyncio.AbstractEventLoop] = {}


_loops = _Loops()

# Seconds that a job's leftover asyncio tasks get to end, once they have been cancelled.
_CLEAN_UP_SECONDS = 5


def run_to_end(coroutine: Coroutine[object, object, object]) -> object:
    """Run the coroutine on this thread's event loop, and return its value."""
    if _a_loop_is_running():
        coroutine.close()
        raise TaskQueuesError(
            "an async task cannot run inside another event loop; use the prefork, threads or "
            "solo pool, and in an async test `await asyncio.to_thread(drain)`"
        )
    loop = _loops.by_pid.pop(os.getpid(), None) or asyncio.new_event_loop()
    task = loop.create_task(_with_clean_up(coroutine))
    try:
        return loop.run_until_complete(task)
    finally:
        if _cancel_leftovers(loop):
            _loops.by_pid[os.getpid()] = loop
        else:
            logger.warning("An asyncio task has ignored its cancellation; its loop is closed")
            loop.close()


def _cancel_leftovers(loop: asyncio.AbstractEventLoop) -> bool:
    """Cancel the asyncio tasks that the job left behind, and return whether all have ended.

    They would otherwise resume during the next job. They are the tasks that the job did not await,
    and the job's own if a soft time limit interrupted the loop. This repeats, since a task can
    start another while it is being cancelled.
    """
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while (leftovers := asyncio.all_tasks(loop)) and (left := deadline - time.monotonic()) > 0:
        for task in leftovers:
            task.cancel()
        loop.run_until_complete(asyncio.wait(leftovers, timeout=left))
    return not leftovers


async def _with_clean_up(coroutine: Coroutine[object, object, object]) -> object:
    try:
        return await coroutine
    finally:
        await framework.current().drop_old_async_connections()


def _a_loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
