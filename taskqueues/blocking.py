"""Calls that block their caller, but not the event loop of the asyncio pool.

The library's calls are synchronous, also in an `async def` task. In the asyncio pool such a task
runs in a greenlet (`worker/asyncio_pool/bridge.py`). So a call can be moved to a thread, while the
greenlet waits and the loop runs other jobs. Anywhere else, these functions simply block.
"""

import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from greenlet import getcurrent, greenlet

P = ParamSpec("P")
T = TypeVar("T")


class Suspendable(greenlet):
    """A greenlet that can wait without blocking its thread's event loop."""

    @abstractmethod
    def wait(self, future: "Future[T]") -> T:
        """Return the future's result. If the job is stopped meanwhile, cancel the future."""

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


class Semaphore:
    """A semaphore that threads and suspendable greenlets share. They get it in order."""

    def __init__(self, value: int) -> None:
        self._value = value
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    def acquire(self) -> None:
        with self._lock:
            if self._value:
                self._value -= 1
                return
            self._waiting.append(turn := Future[None]())
        if isinstance(current := getcurrent(), Suspendable):
            current.wait(turn)
        else:
            turn.result()

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._value += 1


# In the asyncio pool: it limits how many jobs can have their session open at once.
open_sessions: ContextVar[Semaphore | None] = ContextVar("taskqueues_sessions", default=None)
