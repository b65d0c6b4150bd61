"""Takes snapshots in a background thread, so that a slow one never blocks a page or a scrape."""

import logging
import threading
import time
from collections.abc import Callable

from taskqueues.background import Loop
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line
from taskqueues.ops.snapshot import Snapshot

logger = logging.getLogger(__name__)

_EVERY_SECONDS = 10
_WAIT_FOR_FRESH_SECONDS = 0.4
# After a snapshot, the sampler rests this many times as long as the snapshot took. So it keeps the
# database busy for about a tenth of the time at most, however large the backlog.
_REST_FACTOR = 9
# Caps the rest. Otherwise, a snapshot delayed ten minutes by an outage would be followed by a rest
# of ninety minutes.
_MAX_REST_SECONDS = 60


class Sampler:
    def __init__(self, take_snapshot: Callable[[], Snapshot]) -> None:
        self._take_snapshot = take_snapshot
        self._changed = threading.Condition()
        self._loop = Loop("taking a snapshot", self._sample)
        self._rested_at = 0.0
        self._snapshot: Snapshot | None = None
        # The error, if the latest snapshot failed.
        self.trouble: str | None = None
        # When the snapshot in progress began, on the monotonic clock. None while the sampler is
        # idle.
        self.busy_since: float | None = None

    def start(self) -> None:
        self._loop.start()

    def latest(self) -> Snapshot | None:
        """Return the latest snapshot.

        Unless the sampler is still resting, ask it for a new one first and wait briefly for that.
        """
        with self._changed:
            if time.monotonic() >= self._rested_at:
                self._loop.wake()
                self._changed.wait(_WAIT_FOR_FRESH_SECONDS)
            return self._snapshot

    def _sample(self) -> float:
        began, snapshot, trouble = time.monotonic(), None, None
        self.busy_since = began
        try:
            snapshot = self._take_snapshot()
        except Exception as error:
            trouble = first_line(error)
            if not isinstance(error, TaskQueuesError):
                logger.exception("Could not take a snapshot")
        rest = min((time.monotonic() - began) * _REST_FACTOR, _MAX_REST_SECONDS) if snapshot else 1
        with self._changed:
            self._snapshot, self.trouble = snapshot or self._snapshot, trouble
            self._rested_at, self.busy_since = time.monotonic() + rest, None
            self._changed.notify_all()
        time.sleep(rest)
        return began + _EVERY_SECONDS - time.monotonic() if snapshot else 0
