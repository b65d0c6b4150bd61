"""Long polling: waits in Redis on behalf of all the remote bots that are waiting for a job.

One thread blocks on all of their Redis lists, and hands each message to the bot that has waited
longest for that list. So a waiting bot needs no Redis connection and no thread of its own.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from celery import Celery

from taskqueues.broker import lists
from taskqueues.broker.broadcasts import BUSY_SECONDS, listen_for_busy
from taskqueues.broker.connection import Broker, RedisLink
from taskqueues.broker.lists import Popped
from taskqueues.db.sql import Sql
from taskqueues.errors import BrokerUnavailable
from taskqueues.matching import crews
from taskqueues.model.detours import is_detour, queue_behind
from taskqueues.model.records import Lane
from taskqueues.settings import Settings

_BROKER_TIMEOUT = 3


_LISTEN_SECONDS = 0.2
# Each bot that we wake queries PostgreSQL, so wake only this many per list in each round.
_WOKEN_AT_A_TIME = 16


@dataclass(eq=False)
class WaitingClaim:
    """One open claim request that found no job, and is waiting for a message."""

    bot_id: str
    # The lanes that the bot can take jobs from now, by the Redis key of each lane's list.
    lanes: Mapping[str, Lane]
    # Returns True if the bot already took this queue or detour into account when it chose `lanes`.
    knows: Callable[[str], bool]
    # True if the bot may be able to take from more lanes once one of its jobs ends.
    may_gain_capacity: bool
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    message: Popped | None = None
    # If set, the request returns at once with no jobs.
    is_dismissed: bool = False

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self.woken.set)


class MessageDispatcher:
    """Pops messages from Redis and hands each one to a `WaitingClaim`."""

    def __init__(self, app: Celery) -> None:
        # `broker` is for commands that return at once. The blocking pop has its own connection.
        self.broker = Broker(app, _BROKER_TIMEOUT)
        self._waiting_broker = Broker(app, _BROKER_TIMEOUT)
        self._wake_name = f"taskqueues-wake.{secrets.token_hex(8)}"
        self._lock = threading.Lock()
        # The inner dictionaries are ordered sets, with the longest-waiting claim first.
        self._by_key: dict[str, dict[WaitingClaim, None]] = {}
        self._by_bot: dict[str, dict[WaitingClaim, None]] = {}
        self._listening: set[str] = set()

    def __len__(self) -> int:
        return len(self._by_bot)

    @cached_property
    def names(self) -> RedisLink:
        """A link to use only for computing list keys and priority steps.

        Those send nothing to Redis, so they are safe without holding the connection.
        """
        with self.broker.link() as link:
            return link

    def join(self, waiter: WaitingClaim) -> bool:
        """Register a waiting claim.

        Return True if the current blocking pop does not cover all of its lists. The caller must
        then call `restart_wait`.
        """
        with self._lock:
            self._by_bot.setdefault(waiter.bot_id, {})[waiter] = None
            for key in waiter.lanes:
                self._by_key.setdefault(key, {})[waiter] = None
            return not self._listening.issuperset(waiter.lanes)

    def restart_wait(self) -> None:
        """Interrupt the blocking pop, so that it starts again with the current set of lists."""
        with suppress(BrokerUnavailable), self.broker.link() as link:
            lists.end_wait(link, link.key(self._wake_name))

    def leave(self, waiter: WaitingClaim) -> None:
        """Unregister a claim. After this returns, the dispatcher no longer sets its `message`."""
        with self._lock:
            self._remove(waiter)

    def waiters_of(self, bot_ids: Iterable[str] | None = None) -> list[WaitingClaim]:
        with self._lock:
            wanted = self._by_bot if bot_ids is None else bot_ids
            return [waiter for each in wanted for waiter in self._by_bot.get(each, ())]

    def dismiss(self, bot_ids: Iterable[str] | None = None) -> None:
        for waiter in self.waiters_of(bot_ids):
            waiter.is_dismissed = True
            waiter.wake()

    def give_back(self, message: Popped) -> None:
        # If this fails, the relay's audit sends the job again.
        with suppress(BrokerUnavailable), self.broker.link() as link:
            lists.push_back(link, message)

    def run_once(self) -> float:
        """Wait for one message, for up to a second."""
        with self._lock:
            priorities = {k: next(iter(its)).lanes[k].priority for k, its in self._by_key.items()}
            self._listening = set(priorities)
        with self._waiting_broker.link() as link:
            wake_key = link.key(self._wake_name)
            found = lists.pop(link, [wake_key, *sorted(priorities, key=priorities.__getitem__)], 1)
        if found and found.key != wake_key and not self._hand_over(found):
            self.give_back(found)
        return 0

    def _hand_over(self, message: Popped) -> bool:
        with self._lock:
            if waiter := next(iter(self._by_key.get(message.key, ())), None):
                self._remove(waiter)
                waiter.message = message
                waiter.wake()
        return waiter is not None

    def _remove(self, waiter: WaitingClaim) -> None:
        for index, keys in ((self._by_key, waiter.lanes), (self._by_bot, [waiter.bot_id])):
            for key in keys:
                index.get(key, {}).pop(waiter, None)
                if key in index and not index[key]:
                    del index[key]


class QueueWatcher:
    """Wakes waiting bots when a relay announces a busy list that they are not waiting on.

    That is a new queue or detour. A woken bot polls again, and so learns of it.
    """

    def __init__(
        self, app: Celery, db: Sql, settings: Settings, dispatcher: MessageDispatcher
    ) -> None:
        self._db = db
        self._settings = settings
        self._dispatcher = dispatcher
        self._broker = Broker(app, _BROKER_TIMEOUT)
        self._listener: tuple[RedisLink, Callable[[float], None]] | None = None
        self._heard_at: dict[str, float] = {}
        # For each announced list, the ids of the bots that matched its queue when it was announced.
        self._bot_ids: dict[str, list[str]] = {}
        self.detours: list[str] = []

    def run_once(self) -> float:
        with self._broker.link() as link:
            if not (self._listener and self._listener[0] is link):
                self._listener = link, listen_for_busy(link, self._hear)
            self._listener[1](_LISTEN_SECONDS)
        since = time.monotonic() - BUSY_SECONDS
        self._heard_at = {name: at for name, at in self._heard_at.items() if at > since}
        self.detours = sorted(filter(is_detour, self._heard_at))
        self._bot_ids = {
            name: self._bots_of(name) for name in self._heard_at if len(self._dispatcher)
        }
        for name, bot_ids in self._bot_ids.items():
            to_wake = [
                each for each in self._dispatcher.waiters_of(bot_ids) if not each.knows(name)
            ]
            for waiter in to_wake[:_WOKEN_AT_A_TIME]:
                waiter.wake()
        return 0

    def _hear(self, names: list[str]) -> None:
        self._heard_at.update(dict.fromkeys(names, time.monotonic()))

    def _bots_of(self, name: str) -> list[str]:
        if (known := self._bot_ids.get(name)) is not None:
            return known
        return crews.bot_ids(self._db, self._settings, queue_behind(name))
