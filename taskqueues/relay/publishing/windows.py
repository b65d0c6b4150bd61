"""How much of each lane may be in Redis: about as much as workers take from it in a second.

A lane that nobody consumes keeps a few tickets. Each job that workers take widens the window
by one, so it doubles with every refill that is emptied, and it narrows again as they are forgotten.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from taskqueues.model.records import Lane
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import PendingLane, Room

FEWEST_TICKETS = 4

_MEMORY_SECONDS = 1
_SHORTEST_PAUSE = 0.005
_LONGEST_BUSY_PAUSE = 0.1
# While workers are busy with a queue and Redis holds enough for them, its passes are this far
# apart. Otherwise each job that is sent, and each permit that is freed, could cause one.
_REST_SECONDS = 0.02
# A lane counts as busy for this long after workers took from it, and is then forgotten.
_BUSY_SECONDS = 10


@dataclass
class _Window:
    looked_at: float
    taken_at: float = float("-inf")
    # The jobs that workers took, each fading away over `_MEMORY_SECONDS`.
    recent: float = 0
    # The jobs in Redis after the last refill.
    held: int = 0
    pause: float = _SHORTEST_PAUSE


class Windows:
    def __init__(self, settings: Settings, now: Callable[[], float]) -> None:
        self._now = now
        self._settings = settings
        self._windows: dict[Lane, _Window] = {}
        self._rests_until: dict[str, float] = {}

    def room_in(self, found: PendingLane) -> Room:
        """Learn what workers have taken since the last look, and return what may be added."""
        now = self._now()
        window = self._windows.setdefault(found.lane, _Window(now))
        taken, elapsed = max(window.held - found.jobs, 0), now - window.looked_at
        window.recent = window.recent * math.exp(-elapsed / _MEMORY_SECONDS) + taken
        if taken:  # next time, come back when about a quarter has gone
            window.taken_at, window.pause = (
                now,
                min(elapsed, window.pause) * window.held / 4 / taken,
            )
        else:
            window.pause *= 2
        if taken and found.jobs > window.recent * 2 * _REST_SECONDS / _MEMORY_SECONDS:
            self._rests_until[found.queue] = now + _REST_SECONDS
        busy = now - window.taken_at < _BUSY_SECONDS
        longest = _LONGEST_BUSY_PAUSE if busy else self._settings.relay_poll_seconds
        window.pause = min(max(window.pause, _SHORTEST_PAUSE), longest)
        window.looked_at, window.held = now, found.jobs

        batch = found.first_batch_size
        wanted = max(FEWEST_TICKETS * batch, math.ceil(window.recent))
        free = min(wanted, max(self._settings.broker_window, batch)) - found.jobs
        return Room(found.queue, found.priority, max(free - free % batch, 0), start=found.start)

    def note_published(self, lane: Lane, jobs: int) -> None:
        window = self._windows.setdefault(lane, _Window(self._now()))
        if not window.held and window.taken_at == float("-inf"):  # see soon if anybody takes them
            window.pause = _SHORTEST_PAUSE
        window.held += jobs

    def pause_for(self, lane: Lane) -> float:
        """Return the seconds until the lane is worth another look."""
        return self._windows[lane].pause

    def rest_of(self, queues: Iterable[str]) -> float:
        """Return the seconds for which none of these queues needs a pass, whatever has happened."""
        until = min(self._rests_until.get(queue, 0) for queue in queues)
        return max(until - self._now(), 0)

    def forget_idle(self) -> None:
        self._rests_until = {}
        since = self._now() - _BUSY_SECONDS
        self._windows = {key: each for key, each in self._windows.items() if each.looked_at > since}
