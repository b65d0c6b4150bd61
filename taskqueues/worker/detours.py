"""Listening to the detours that are meant for this worker. It all runs in the event loop."""

import time
from collections.abc import Callable, Container, Iterable

from kombu import Consumer, Queue

from taskqueues.model.detours import Detour

# Relays repeat a busy detour's name every second.
_FORGET_SECONDS = 5


class DetourListener:
    def __init__(
        self, tasks: Consumer, node: str, known: Container[str], serves: Callable[[str], bool]
    ) -> None:
        self._tasks = tasks
        self._node = node
        self._known = known
        self._serves = serves
        self._heard_at: dict[str, float] = {}

    def hear(self, names: Iterable[str]) -> bool:
        """Listen to these too, and drop those that have gone quiet. Say whether any is new."""
        now, before = time.monotonic(), set(self._heard_at)
        self._heard_at.update((name, now) for name in names if self.is_ours(name))
        for name in [name for name, at in self._heard_at.items() if now - at > _FORGET_SECONDS]:
            del self._heard_at[name]
            self._tasks.cancel_by_queue(name)
        if new := self._heard_at.keys() - before:
            for name in new:
                self._tasks.add_queue(Queue(name, routing_key=name, no_declare=True))
            self._tasks.consume()
        return bool(new)

    def is_ours(self, name: str) -> bool:
        detour = Detour.named(name)
        return detour.is_for(self._node, self._known) and self._serves(detour.queue)
