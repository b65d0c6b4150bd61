"""How much of each lane may be in Redis: about as much as workers take from it in a second.

A lane that nobody consumes keeps a few messages. Each message that workers take widens the window
by one, so it doubles with every refill that is emptied, and it narrows again as they are forgotten.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from taskqueues.model.records import Lane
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
    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self._now = now
        self._settings = settings
        self._windows: dict[Lane, _Window] = {}

    def room_in(self, found: PendingLane) -> Room:
        """Learn what workers have taken since the last look, and return what may be added."""
        now = self._now()
        window = self._windows.setdefault(found.lane, _Window(now))
        taken, elapsed = max(window.held - found.messages, 0), now - window.looked_at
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
        window.looked_at, window.held = now, found.messages

        messages = max(FEWEST_MESSAGES, math.ceil(window.recent)) - found.messages
        size = self._settings.broker_window_bytes - found.bytes
        # The first job stands for the others, so that few more rows are locked than can go.
        free = self._settings.broker_window - found.jobs
        jobs = min(
            free - free % found.first_batch_size if found.messages else free,
            messages * found.first_batch_size,
            math.ceil(size / found.first_bytes),
        )
        return Room(found.queue, found.priority, max(jobs, 0), messages, size, start=found.start)

    def note_published(self, lane: Lane, messages: int) -> None:
        window = self._windows.setdefault(lane, _Window(self._now()))
        if not window.held and window.taken_at == float("-inf"):  # see soon if anybody takes them
            window.pause = _SHORTEST_PAUSE
        window.held += messages

    def pause_for(self, lane: Lane) -> float:
        """Return the seconds until the lane is worth another look."""
        return self._windows[lane].pause

    def forget_idle(self) -> None:
        since = self._now() - _BUSY_SECONDS
        self._windows = {key: each for key, each in self._windows.items() if each.looked_at > since}
