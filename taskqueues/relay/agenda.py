"""When the publisher is next to look at each queue. Any thread may bring that forward."""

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
        """Return the queues whose time has come, as soon as there is one or `until` has come."""
        with self._changed:
            self._changed.wait(min([until, *self._times.values()]) - time.monotonic())
            now = time.monotonic()
            ripe = [queue for queue, at in self._times.items() if at <= now]
            for queue in ripe:
                del self._times[queue]
            return ripe
