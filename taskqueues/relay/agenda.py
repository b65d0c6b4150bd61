"""When the publisher is next to look at each queue. Any thread may bring that forward."""

import threading
import time
from collections.abc import Iterable


class Agenda:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._times: dict[str, float] = {}
        self._woken: set[str] = set()

    def wake(self, queues: set[str]) -> None:
        """These queues have new jobs."""
        with self._changed:
            self._woken |= queues
            self.look_at(queues)

    def look_at(self, queues: Iterable[str], in_seconds: float = 0) -> None:
        at = time.monotonic() + in_seconds
        with self._changed:
            for queue in queues:
                self._times[queue] = min(at, self._times.get(queue, at))
            self._changed.notify()

    def wait(self, until: float) -> tuple[list[str], set[str]]:
        """Return the queues whose time has come, and those of them that have new jobs."""
        with self._changed:
            self._changed.wait(min([until, *self._times.values()]) - time.monotonic())
            now = time.monotonic()
            ripe = [queue for queue, at in self._times.items() if at <= now]
            for queue in ripe:
                del self._times[queue]
            woken, self._woken = self._woken, set()
            return ripe, woken
