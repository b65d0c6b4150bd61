"""When the publisher should next look at each queue. Any thread may move a time earlier."""

import threading
import time
from collections.abc import Iterable


class Agenda:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._times: dict[str, float] = {}

    def look_at(self, queues: Iterable[str], in_seconds: float = 0) -> None:
        at = time.monotonic() + in_seconds
        with self._changed:
            for queue in queues:
                self._times[queue] = min(at, self._times.get(queue, at))
            self._changed.notify()

    def wait(self, until: float) -> list[str]:
        """Block until a queue is due or the monotonic time is `until`, and return the due queues.

        A call of `look_at` also ends the wait, so the list can be empty.
        """
        with self._changed:
            self._changed.wait(min([until, *self._times.values()]) - time.monotonic())
            now = time.monotonic()
            ripe = [queue for queue, at in self._times.items() if at <= now]
            for queue in ripe:
                del self._times[queue]
            return ripe
