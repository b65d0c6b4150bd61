"""Limiting how many jobs of an asyncio pool have their session open, and so a connection."""

import logging
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextvars import ContextVar

from taskqueues.errors import TaskQueuesError

logger = logging.getLogger(__name__)

_WARNING_SECONDS = 5


class NoSessionFree(TaskQueuesError):
    """The job's attempt ends at no cost, which frees whatever the other jobs may be waiting for."""


class SessionPlaces:
    """A semaphore that threads and coroutines share. They get their places in order."""

    def __init__(self, count: int, patience: float) -> None:
        self._count = self._free = count
        self._patience = patience
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        # Since when jobs have been waiting without any place coming free.
        self._stalled_since, self._has_warned = 0.0, False

    def request(self) -> Future[None]:
        """Return a future that is done once the caller has a place."""
        place = Future[None]()
        with self._lock:
            if self._free:
                self._free -= 1
                place.set_result(None)
            else:
                self._stalled_since = self._stalled_since or time.monotonic()
                self._waiting.append(place)
        return place

    def release(self, place: Future[None]) -> None:
        """Give the place back, or stop waiting for it."""
        with self._lock:
            if not place.done():
                self._waiting.remove(place)
                place.cancel()
            elif not place.exception():
                self._free += not self._waiting
                if self._waiting:
                    self._waiting.popleft().set_result(None)
                self._stalled_since, self._has_warned = time.monotonic(), False
            if not self._waiting:
                self._stalled_since = 0

    def check(self) -> None:
        """Look for a deadlock, in which the holders await something that the waiting jobs have."""
        with self._lock:
            waited = time.monotonic() - self._stalled_since if self._waiting else 0
            if waited > min(_WARNING_SECONDS, self._patience / 2) and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "%d jobs are waiting for self.session, which %d others keep open while they "
                    "await something. Use the session after such waits, or raise asyncio_sessions",
                    len(self._waiting),
                    self._count,
                )
            while waited > self._patience and self._waiting:
                reason = f"other jobs kept all {self._count} sessions open for {waited:.0f} s"
                self._waiting.popleft().set_exception(NoSessionFree(reason))


session_places: ContextVar[SessionPlaces | None] = ContextVar("taskqueues_places", default=None)
