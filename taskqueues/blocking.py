"""Calls that block their caller, but not the event loop of the asyncio pool.

The library's calls are synchronous, also in an `async def` task. In the asyncio pool such a task
runs in a greenlet (`worker/asyncio_pool/bridge.py`). So a call can be moved to a thread, while the
greenlet waits and the loop runs other jobs. Anywhere else, these functions simply block.
"""

import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from greenlet import getcurrent, greenlet

P = ParamSpec("P")
T = TypeVar("T")


class Suspendable(greenlet):
    """A greenlet that can wait without blocking its thread's event loop."""

    @abstractmethod
    def wait(self, future: Future[None]) -> None:
        """Wait as `await` would: the job's other tasks go on, and the wait can be cancelled."""

    @abstractmethod
    def call(self, function: Callable[[], T], abort: Callable[[], object] | None = None) -> T:
        """Call the function in a thread. `abort` is as for `run_statement`."""

    @abstractmethod
    def sleep(self, seconds: float) -> None: ...


def off_loop(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that waits for a server. It may be called in another thread."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(current := getcurrent(), Suspendable):
            return current.call(partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    return wrapper


def run_statement(function: Callable[[], T], abort: Callable[[], object]) -> T:
    """Do as `off_loop` does, for a user's statement. If the job is stopped, call `abort`.

    It never waits for a free thread, since it may be the commit for which all others are waiting.
    """
    if isinstance(current := getcurrent(), Suspendable):
        return current.call(function, abort)
    return function()


def sleep(seconds: float) -> None:
    if isinstance(current := getcurrent(), Suspendable):
        current.sleep(seconds)
    else:
        time.sleep(seconds)


def wait(future: Future[None]) -> None:
    if isinstance(current := getcurrent(), Suspendable) and not future.done():
        current.wait(future)
    future.result()
