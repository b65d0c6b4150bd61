"""`shared_client`: an object that is opened once for each event loop, for all of its jobs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from functools import wraps
from typing import Any, Generic, TypeVar

T = TypeVar("T")
# A loop, and the function that opens the client.
_Key = tuple[asyncio.AbstractEventLoop, object]

logger = logging.getLogger(__name__)


class _Holder(Generic[T]):
    """Keeps one client open on one loop.

    It has an asyncio task of its own, since many clients must be closed by the task that opened
    them, and since the job that asks first may be cancelled.
    """

    def __init__(self, key: _Key, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self.client: T | None = None
        self.opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        # Bypass the loop's task factory, which would give the task to the current job.
        self.task = asyncio.Task(self._hold(key, opener), context=Context())

    async def _hold(self, key: _Key, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            async with opener() as client:
                self.client, _holders[key] = client, _holders.pop(key)
                self.opened.set_result(client)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
        except Exception as error:
            if self.opened.done():
                logger.exception("A shared client has failed")
            else:
                self.opened.set_exception(error)
        finally:
            self.opened.cancel()
            del _holders[key]


# In the order in which their clients were opened.
_holders: dict[_Key, _Holder[Any]] = {}


def shared_client(
    function: Callable[[], AsyncIterator[T]],
) -> Callable[[], Coroutine[Any, Any, T]]:
    """Decorate an async generator that opens a client, yields it once, and closes it.

    Awaiting the decorated function returns the client. It is opened on first use, once for each
    event loop, and is closed when the worker shuts down. If opening fails, the next call tries
    again.
    """
    opener = asynccontextmanager(function)

    @wraps(function)
    async def get() -> T:
        key = asyncio.get_running_loop(), function
        holder: _Holder[T] = _holders.get(key) or _holders.setdefault(key, _Holder(key, opener))
        return await asyncio.shield(holder.opened)

    return get


async def close_shared_clients() -> None:
    """Close the running loop's clients. One whose opening has used another is closed first."""
    loop = asyncio.get_running_loop()
    ours = [holder for (its_loop, _), holder in _holders.copy().items() if its_loop is loop]
    for holder in reversed(ours):
        holder.task.cancel()
        await asyncio.wait([holder.task])


def open_clients() -> list[object]:
    return [holder.client for holder in list(_holders.values())]
