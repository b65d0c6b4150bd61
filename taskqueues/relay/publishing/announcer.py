"""Telling workers that queues which were idle have messages again.

A bot that matches very many queues listens only to the busy ones (`worker/subscriptions.py`). The
broadcast makes it listen at once. If the broadcast is lost, the bot's next poll finds the queue.
"""

import time
from collections.abc import Iterable

from taskqueues.broker.broadcasts import announce_busy
from taskqueues.broker.connection import Broker

# A queue counts as idle if nothing has been published to it for this long.
_IDLE_SECONDS = 1
# Every worker gets every broadcast, so one relay sends at most ten a second.
_PAUSE = 0.1


class Announcer:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._published_at: dict[str, float] = {}
        self._to_announce: set[str] = set()
        self._sent_at = 0.0

    @property
    def due_at(self) -> float:
        return self._sent_at + _PAUSE if self._to_announce else float("inf")

    def note(self, queues: Iterable[str]) -> None:
        """Record that jobs have just been published to these queues."""
        now = time.monotonic()
        for queue in queues:
            if now - self._published_at.get(queue, 0) > _IDLE_SECONDS:
                self._to_announce.add(queue)
            self._published_at[queue] = now

    def send_if_due(self) -> None:
        now = time.monotonic()
        if now < self.due_at:
            return
        queues, self._to_announce, self._sent_at = sorted(self._to_announce), set(), now
        self._published_at = {
            queue: at for queue, at in self._published_at.items() if now - at <= _IDLE_SECONDS
        }
        with self._broker.link() as link:
            announce_busy(link, queues)
