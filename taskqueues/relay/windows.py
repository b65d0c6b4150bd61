"""How much of each lane may be in Redis: about as much as workers take from it in a second.

A lane that nobody consumes keeps a few messages. Each message that workers take widens the window
by one, so it doubles with every refill that is emptied, and it narrows again as they are forgotten.
"""

import math
import time
from dataclasses import dataclass

from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import PendingLane, Room

FEWEST_MESSAGES = 4

_MEMORY_SECONDS = 1
_SHORTEST_PAUSE = 0.005
_LONGEST_BUSY_PAUSE = 0.1
# A lane counts as busy for this long after workers took from it, and is then forgotten.
_BUSY_SECONDS = 10


@dataclass
class _Window:
    looked_at: float
    taken_at: float = float("-inf")
    # The messages that workers took, each fading away over `_MEMORY_SECONDS`.
    recent: float = 0
    # The messages in Redis after the last refill.
    held: int = 0
    pause: float = _SHORTEST_PAUSE


class Windows:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._windows: dict[tuple[str, int], _Window] = {}

    def room_in(self, lane: PendingLane) -> Room:
        """Learn what workers have taken since the last look, and return what may be added."""
        now = time.monotonic()
        window = self._windows.setdefault((lane.queue, lane.priority), _Window(now))
        taken, elapsed = max(window.held - lane.messages, 0), now - window.looked_at
        window.recent = window.recent * math.exp(-elapsed / _MEMORY_SECONDS) + taken
        if taken:  # next time, come back when about a quarter has gone
            window.taken_at, window.pause = (
                now,
                min(elapsed, window.pause) * window.held / 4 / taken,
            )
        else:
            window.pause *= 2
        busy = now - window.taken_at < _BUSY_SECONDS
        longest = _LONGEST_BUSY_PAUSE if busy else self._settings.relay_poll_seconds
        window.pause = min(max(window.pause, _SHORTEST_PAUSE), longest)
        window.looked_at, window.held = now, lane.messages

        messages = max(FEWEST_MESSAGES, math.ceil(window.recent)) - lane.messages
        size = self._settings.broker_window_bytes - lane.bytes
        # The first job stands for the others, so that few more rows are locked than can go.
        jobs = min(
            self._settings.broker_window - lane.jobs,
            messages * lane.first_batch_size,
            math.ceil(size / lane.first_bytes),
        )
        return Room(lane.queue, lane.priority, max(jobs, 0), messages, size, start=lane.start)

    def note_published(self, queue: str, priority: int, messages: int) -> None:
        window = self._windows[queue, priority]
        if not window.held and window.taken_at == float("-inf"):  # see soon if anybody takes them
            window.pause = _SHORTEST_PAUSE
        window.held += messages

    def pause_for(self, queue: str, priority: int) -> float:
        """Return the seconds until the lane is worth another look."""
        return self._windows[queue, priority].pause

    def forget_idle(self) -> None:
        since = time.monotonic() - _BUSY_SECONDS
        self._windows = {key: each for key, each in self._windows.items() if each.looked_at > since}
