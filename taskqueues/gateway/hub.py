"""Waiting for messages on behalf of all the bots whose claims are open.

One thread waits in Redis on all of their lists, and hands each message to the bot that has waited
longest for that list. So a waiting bot costs no connection and no thread.
"""

import asyncio
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from celery import Celery

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker, RedisLink
from taskqueues.broker.lists import Popped
from taskqueues.errors import BrokerUnavailable
from taskqueues.model.records import Lane

_BROKER_TIMEOUT = 3


@dataclass(eq=False)
class Waiter:
    bot_id: str
    # What it would take, by the key of the list.
    lanes: Mapping[str, Lane]
    # Whether a queue or a detour is among those that it has considered.
    knows: Callable[[str], bool]
    # Whether the end of one of its jobs may let it take more than `lanes`.
    is_restless: bool
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    message: Popped | None = None
    # Its claim is to be answered now, with nothing.
    is_dismissed: bool = False

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self.woken.set)


class Hub:
    def __init__(self, app: Celery) -> None:
        # For calls that return at once. The wait has a connection of its own.
        self.broker = Broker(app, _BROKER_TIMEOUT)
        self._waiting_broker = Broker(app, _BROKER_TIMEOUT)
        self._wake_name = f"taskqueues-wake.{secrets.token_hex(8)}"
        self._lock = threading.Lock()
        # Dictionaries serve as sets that keep their order.
        self._by_key: dict[str, dict[Waiter, None]] = {}
        self._by_bot: dict[str, dict[Waiter, None]] = {}
        self._listening: set[str] = set()

    def __len__(self) -> int:
        return len(self._by_bot)

    @cached_property
    def names(self) -> RedisLink:
        """Only for the names of lists, which need no turn at the connection."""
        with self.broker.link() as link:
            return link

    def join(self, waiter: Waiter) -> bool:
        """Return whether `listen_anew` must be called."""
        with self._lock:
            self._by_bot.setdefault(waiter.bot_id, {})[waiter] = None
            for key in waiter.lanes:
                self._by_key.setdefault(key, {})[waiter] = None
            return not self._listening.issuperset(waiter.lanes)

    def listen_anew(self) -> None:
        with suppress(BrokerUnavailable), self.broker.link() as link:
            lists.end_wait(link, link.key(self._wake_name))

    def leave(self, waiter: Waiter) -> None:
        """From now on its `message` does not change."""
        with self._lock:
            self._remove(waiter)

    def waiters_of(self, bot_ids: Iterable[str] | None = None) -> list[Waiter]:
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

    def turn(self) -> float:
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

    def _remove(self, waiter: Waiter) -> None:
        for index, keys in ((self._by_key, waiter.lanes), (self._by_bot, [waiter.bot_id])):
            for key in keys:
                index.get(key, {}).pop(waiter, None)
                if not index.get(key, True):
                    del index[key]
