"""Background loops: a function that is called repeatedly on its own thread.

Each loop has its own thread, so a loop that fails or waits for a slow server delays no other loop.
"""

import _queue
import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1


class Loop:
    def __init__(
        self,
        name: str,
        work: Callable[[], float],
        longest_pause: float = 1,
        *,
        beside_gevent: bool = False,
    ) -> None:
        """`work` does one round, and returns how many seconds to sleep before the next.

        If `work` raises, it is retried after a pause that doubles up to `longest_pause`. `name` is
        used as the subject of log messages, as in "Renewing leases fails".

        gevent turns threads into greenlets, which a task that never yields can block. With
        `beside_gevent`, the loop gets a real operating system thread instead.
        """
        self.name = name
        self._work = work
        self._longest_pause = longest_pause
        self._beside_gevent = beside_gevent
        # Unlike a `threading.Event`, a `SimpleQueue` is safe to use in a signal handler. gevent
        # patches `queue.SimpleQueue` but not `_queue.SimpleQueue`, so a real thread uses the
        # latter.
        self._wakeups: queue.SimpleQueue[None] = (_queue if beside_gevent else queue).SimpleQueue()
        self._is_stopping = False
        self._began: float | None = None
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.has_started = False

    def start(self) -> None:
        """Start the thread, unless it has been started already."""
        if self.has_started:
            return
        self.has_started = True
        if self._beside_gevent:
            from gevent.monkey import get_original

            get_original("_thread", "start_new_thread")(self._run, ())
        else:
            self._thread.start()

    def wake(self) -> None:
        """Start the next round now, or as soon as the current one has ended."""
        if self._wakeups.empty():
            self._wakeups.put(None)

    def ask_to_stop(self) -> None:
        self._is_stopping = True
        self.wake()

    def wait_until_stopped(self, deadline: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(deadline - time.monotonic(), 0))

    def trouble(self, patience: float) -> str | None:
        """Return a description of what is wrong with the loop, or None if it is healthy.

        A loop is unhealthy if its last round raised, or if its current round has taken more than
        `patience` seconds.
        """
        if self.is_stuck(patience):
            return f"{self.name} has been stuck for over {patience:.0f} seconds"
        return self._failure and f"{self.name} fails: {self._failure}"

    def is_stuck(self, patience: float) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > patience

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._is_stopping:
            while not self._wakeups.empty():
                self._wakeups.get()
            self._began = time.monotonic()
            try:
                rest = self._work()
            except Exception as error:  # noqa: BLE001 - it is logged and shown, and tried again
                self._began = None
                self._note_failure(error)
                retry_at = time.monotonic() + pause
                while not self._is_stopping and (left := retry_at - time.monotonic()) > 0:
                    self._sleep(left)
                pause = min(2 * pause, self._longest_pause)
                continue
            if self._failure:
                logger.info("%s works again", self.name.capitalize())
            self._began, self._failure, pause = None, None, _FIRST_PAUSE
            if rest > 0 and not self._is_stopping:
                self._sleep(rest)

    def _sleep(self, seconds: float) -> None:
        with suppress(queue.Empty, _queue.Empty):
            # Windows raises if a timeout is over 49 days.
            self._wakeups.get(timeout=min(seconds, threading.TIMEOUT_MAX))

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, TaskQueuesError)
        failure = first_line(error) if expected else f"{type(error).__name__}: {first_line(error)}"
        if failure != self._failure:
            logger.warning("%s fails: %s", self.name.capitalize(), failure, exc_info=not expected)
        self._failure = failure
