"""Which of a bot's queues its worker listens to.

Each fetch from Redis names every queue that is listened to, four times over, so a worker on 1,500
queues does a tenth of the work. Past a few queues it listens only to those that have messages, and
to those that had some last. All methods run in the worker's event loop.
"""

import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from itertools import islice

from kombu import Consumer, Queue

from taskqueues.broker import lists
from taskqueues.broker.broadcasts import BUSY_SECONDS
from taskqueues.model.detours import Detour
from taskqueues.model.records import BusyQueue, Lane
from taskqueues.worker.bot.resources import FreeResources

logger = logging.getLogger(__name__)

FEW_QUEUES = 20
# It listens to at most this many busy queues at a time, and to as many announced ones.
MOST_QUEUES = 64

# An announced queue is kept for this long, since a poll that was under way has missed it.
_FRESH_SECONDS = 2


def worth_listening_to(busy: Sequence[BusyQueue], resources: FreeResources) -> set[str]:
    """Choose among the queues that have messages, which come in the order in which to serve them.

    Those whose jobs fit come first. A few of the others are needed too, to keep resources for them.
    """
    fetchable = [
        lane.queue for lane in resources.open_among(Lane(x.queue, x.priority) for x in busy)
    ]
    others = dict.fromkeys(each.queue for each in busy)
    for queue in fetchable:
        del others[queue]
    return {*fetchable[:MOST_QUEUES], *islice(others, FEW_QUEUES)}


class Subscriptions:
    def __init__(self) -> None:
        self._matched: frozenset[str] = frozenset()
        self._busy: Collection[str] = ()
        self._last_busy: dict[str, float] = {}
        self._announced_unmatched: deque[str] = deque(maxlen=1000)
        self._listening: set[str] = set()
        self._tasks: Consumer | None = None
        self.wake_queue = ""

    def connect(self, task_consumer: Consumer) -> None:
        self._tasks, self._listening = task_consumer, set()
        # A fetch that is waiting knows only the old queues. A message on this one ends the wait.
        self.wake_queue = f"taskqueues-wake.{secrets.token_hex(8)}"
        wake_queue = Queue(self.wake_queue, no_declare=True)
        Consumer(
            task_consumer.channel, [wake_queue], no_ack=True, on_message=lambda _: None
        ).consume()
        self._apply()

    def disconnect(self) -> None:
        self._tasks = None

    def follow(self, matched: frozenset[str], busy: Collection[str]) -> None:
        self._matched, self._busy = matched, busy
        now = time.monotonic()
        self._last_busy = {name: at for name, at in self._last_busy.items() if name in matched}
        self._last_busy.update(dict.fromkeys(busy, now - _FRESH_SECONDS))
        # A new queue is usually announced before the poll that finds it has returned.
        self._last_busy.update(dict.fromkeys(matched.intersection(self._announced_unmatched), now))
        self._announced_unmatched.clear()
        self._apply()

    def note_busy(self, names: Collection[str]) -> None:
        self._announced_unmatched.extend(name for name in names if name not in self._matched)
        if ours := self._matched.intersection(names):
            self._last_busy.update(dict.fromkeys(ours, time.monotonic()))
            if not ours <= self._listening:
                self._apply()

    def _wanted(self) -> set[str]:
        if len(self._matched) <= FEW_QUEUES:
            return set(self._matched)
        latest = sorted(self._last_busy, key=self._last_busy.__getitem__, reverse=True)
        fresh_since = time.monotonic() - _FRESH_SECONDS
        fresh = [name for name in latest[:MOST_QUEUES] if self._last_busy[name] > fresh_since]
        return {*self._busy, *latest[:FEW_QUEUES], *fresh}

    def _apply(self) -> None:
        if self._tasks is None:
            return
        wanted = self._wanted()
        for name in self._listening - wanted:
            logger.info("No longer consuming from %s", name)
            self._tasks.cancel_by_queue(name)
        missing = [name for name in wanted if not self._tasks.consuming_from(name)]
        for name in missing:
            logger.info("Consuming from %s", name)
            # Undeclared, and unknown to the app: no binding or entry is left when it goes.
            self._tasks.add_queue(Queue(name, routing_key=name, no_declare=True))
        self._listening = wanted
        if missing:
            self._tasks.consume()
            lists.wake(self._tasks.channel, self.wake_queue)


class DetourListener:
    def __init__(
        self, tasks: Consumer, node: str, known: Container[str], serves: Callable[[str], bool]
    ) -> None:
        self._tasks = tasks
        self._node = node
        self._known = known
        self._serves = serves
        self._announced_at: dict[str, float] = {}

    def refresh(self, names: Iterable[str]) -> bool:
        """Listen to these too, and drop those that have gone quiet. Say whether any is new."""
        now, before = time.monotonic(), set(self._announced_at)
        self._announced_at.update((name, now) for name in names if self.is_ours(name))
        for name in [name for name, at in self._announced_at.items() if now - at > BUSY_SECONDS]:
            del self._announced_at[name]
            self._tasks.cancel_by_queue(name)
        if new := self._announced_at.keys() - before:
            for name in new:
                self._tasks.add_queue(Queue(name, routing_key=name, no_declare=True))
            self._tasks.consume()
        return bool(new)

    def is_ours(self, name: str) -> bool:
        detour = Detour.named(name)
        return detour.is_for(self._node, self._known) and self._serves(detour.queue)
