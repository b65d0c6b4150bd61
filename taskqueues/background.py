"""A duty: one of the relay's recurring activities, repeated on a thread of its own.

So a duty that fails, or that waits on a slow server, holds up no other.
"""

import logging
import threading
import time
from collections.abc import Callable

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1


class Duty:
    def __init__(self, name: str, work: Callable[[], float], longest_pause: float = 1) -> None:
        """`work` does one turn, and returns how many seconds to sleep before the next.

        If it raises, it is retried after a pause that doubles up to `longest_pause`.
        """
        self._longest_pause = longest_pause
        self.name = name
        self._work = work
        self._nudged = threading.Event()
        self._stopping = threading.Event()
        self._began: float | None = None
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def nudge(self) -> None:
        """Wake the duty, so that its next turn starts now."""
        self._nudged.set()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._nudged.set()

    def wait_until_stopped(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))

    def trouble(self, patience: float) -> str | None:
        """Describe the problem, if the last turn failed or this one has taken over `patience`."""
        began = self._began
        if began is not None and time.monotonic() - began > patience:
            return f"{self.name} has been stuck for over {patience:.0f} seconds"
        return self._failure and f"{self.name} fails: {self._failure}"

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            self._nudged.clear()
            self._began = time.monotonic()
            try:
                rest = self._work()
            except Exception as error:  # noqa: BLE001 - it is logged and shown, and tried again
                self._began = None
                self._note_failure(error)
                self._stopping.wait(pause)
                pause = min(2 * pause, self._longest_pause)
                continue
            if self._failure:
                logger.info("%s works again", self.name.capitalize())
            self._began, self._failure, pause = None, None, _FIRST_PAUSE
            if rest > 0 and not self._stopping.is_set():
                self._nudged.wait(rest)

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, TaskQueuesError)
        failure = first_line(error) if expected else f"{type(error).__name__}: {first_line(error)}"
        if failure != self._failure:
            logger.warning("%s fails: %s", self.name.capitalize(), failure, exc_info=not expected)
        self._failure = failure
