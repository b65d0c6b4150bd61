"""Choosing which queues and detours a worker listens to.

Each fetch from Redis names every queue that the worker listens to, once for each of the four
priority steps. With 1,500 queues, that cuts its throughput to a tenth. So a bot that matches more
than `FEW_QUEUES` listens only to the *busy* ones, which have messages, and to those that were busy
most recently. It learns of busy queues from its polls, and from the relays' announcements.

All methods of the classes here run in the worker's event loop.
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

# A bot that matches at most this many queues listens to all of them.
FEW_QUEUES = 20
# Otherwise it listens to at most this many busy queues whose jobs fit, and to as many announced
# ones.
MOST_QUEUES = 64

# An announced queue is listened to for this long, even if a poll reports it as idle. That poll may
# have begun before the queue got its message.
_FRESH_SECONDS = 2


def worth_probing(matched: Collection[str], with_resources: Collection[str]) -> Collection[str]:
    """Choose the queues about whose first jobs a poll asks.

    With many queues, a bot must know their shares before it fetches. Otherwise a tenant could gain
    a turn with each new queue.
    """
    return matched if len(matched) > FEW_QUEUES else with_resources


def worth_listening_to(busy: Sequence[BusyQueue], resources: FreeResources) -> set[str]:
    """Choose which of the busy queues to listen to. `busy` is in the order in which to serve them.

    Most are queues whose jobs fit now. A few whose jobs do not fit are included too, since the
    worker reserves resources only for queues that it listens to.
    """
    fetchable = [
        lane.queue for lane in resources.fetchable(Lane(x.queue, x.priority) for x in busy)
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
        # Queues that were announced but are not matched. The next poll may match them.
        self._announced_unmatched: deque[str] = deque(maxlen=1000)
        self._listening: set[str] = set()
        self._tasks: Consumer | None = None
        self.wake_queue = ""

    def connect(self, task_consumer: Consumer) -> None:
        self._tasks, self._listening = task_consumer, set()
        # A blocked BRPOP does not notice new subscriptions. So every fetch also names this private
        # queue, and a message to it makes the BRPOP return and start again.
        self.wake_queue = f"taskqueues-wake.{secrets.token_hex(8)}"
        wake_queue = Queue(self.wake_queue, no_declare=True)
        Consumer(
            task_consumer.channel, [wake_queue], no_ack=True, on_message=lambda _: None
        ).consume()
        self._apply()

    def disconnect(self) -> None:
        self._tasks = None

    def follow(self, matched: frozenset[str], busy: Collection[str]) -> None:
        """Apply a poll's result: the bot's queues, and the busy ones among them to listen to."""
        self._matched, self._busy = matched, busy
        now = time.monotonic()
        self._last_busy = {name: at for name, at in self._last_busy.items() if name in matched}
        self._last_busy.update(dict.fromkeys(busy, now - _FRESH_SECONDS))
        # A new queue is usually announced before the poll that finds it has returned.
        self._last_busy.update(dict.fromkeys(matched.intersection(self._announced_unmatched), now))
        self._announced_unmatched.clear()
        self._apply()

    def note_busy(self, names: Collection[str]) -> None:
        """Start listening to those of the announced queues that the bot matches."""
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
            # Do not declare the queue or add it to the app. Then it leaves no binding in Redis and
            # no entry in the app when the worker stops listening.
            self._tasks.add_queue(Queue(name, routing_key=name, no_declare=True))
        self._listening = wanted
        if missing:
            self._tasks.consume()
            lists.wake(self._tasks.channel, self.wake_queue)


class DetourListener:
    """Listens to the detours that relays announce, if they are meant for this worker.

    A *detour* is an extra list for jobs that only some of a queue's workers should get
    (`model/detours.py`).
    """

    def __init__(
        self, tasks: Consumer, node: str, known: Container[str], serves: Callable[[str], bool]
    ) -> None:
        """`known` has this worker's task names, and `serves` says whether it serves a queue."""
        self._tasks = tasks
        self._node = node
        self._known = known
        self._serves = serves
        self._announced_at: dict[str, float] = {}

    def refresh(self, names: Iterable[str]) -> bool:
        """Listen to the detours in `names`, and drop those that are no longer being announced.

        Return whether any is new, in which case the caller must restart the current fetch.
        """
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
