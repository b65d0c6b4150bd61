"""A thread that makes blocking calls to PostgreSQL and Redis for a worker's event loop."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from taskqueues.db.outage import outlasting_outage

logger = logging.getLogger(__name__)


class Chores:
    def __init__(self) -> None:
        # A signal handler may add a chore, and `SimpleQueue` is the one queue that allows it.
        self._waiting: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="taskqueues-chores", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, chore: Callable[[], object]) -> None:
        """Queue a call. Chores run in order, and each is retried during a database outage."""
        self._waiting.put(chore)

    def finish(self, seconds: float) -> None:
        """Wait up to `seconds` for the chores that have been added so far."""
        done: list[bool] = []
        self.add(partial(done.append, True))
        deadline = time.monotonic() + seconds
        while not done and self._thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _run(self) -> None:
        while True:
            chore = self._waiting.get()
            try:
                outlasting_outage(chore)
            except Exception:
                logger.exception("A call to the servers failed, and is not tried again")
