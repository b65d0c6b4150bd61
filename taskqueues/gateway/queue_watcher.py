"""Waking the waiting bots when the relay announces a list that they do not know yet."""

import time
from collections.abc import Callable

from celery import Celery

from taskqueues.broker.broadcasts import BUSY_SECONDS, listen_for_busy
from taskqueues.broker.connection import Broker, RedisLink
from taskqueues.db.sql import Sql
from taskqueues.gateway.hub import Hub
from taskqueues.matching import crews
from taskqueues.model.detours import is_detour, queue_behind
from taskqueues.settings import Settings

_BROKER_TIMEOUT = 3
_PAUSE = 0.2
# Each bot that is woken polls, so wake only a few in each round.
_WOKEN_AT_A_TIME = 16


class QueueWatcher:
    def __init__(self, app: Celery, db: Sql, settings: Settings, hub: Hub) -> None:
        self._db = db
        self._settings = settings
        self._hub = hub
        self._broker = Broker(app, _BROKER_TIMEOUT)
        self._listener: tuple[RedisLink, Callable[[float], None]] | None = None
        self._heard_at: dict[str, float] = {}
        # For each of those lists, the ids of the bots that matched its queue when it was announced.
        self._bot_ids: dict[str, list[str]] = {}
        self.detours: list[str] = []

    def turn(self) -> float:
        with self._broker.link() as link:
            if not (self._listener and self._listener[0] is link):
                self._listener = link, listen_for_busy(link, self._hear)
            self._listener[1](_PAUSE)
        since = time.monotonic() - BUSY_SECONDS
        self._heard_at = {name: at for name, at in self._heard_at.items() if at > since}
        self.detours = sorted(filter(is_detour, self._heard_at))
        self._bot_ids = {name: self._bots_of(name) for name in self._heard_at if len(self._hub)}
        for name, bot_ids in self._bot_ids.items():
            unaware = [each for each in self._hub.waiters_of(bot_ids) if not each.knows(name)]
            for waiter in unaware[:_WOKEN_AT_A_TIME]:
                waiter.wake()
        return 0

    def _hear(self, names: list[str]) -> None:
        self._heard_at.update(dict.fromkeys(names, time.monotonic()))

    def _bots_of(self, name: str) -> list[str]:
        if (known := self._bot_ids.get(name)) is not None:
            return known
        return crews.bot_ids(self._db, self._settings, queue_behind(name))
