"""Telling waiting bots of the queues and detours that have got messages since they last looked.

A local worker hears of these in broadcasts. The gateway reads them once for all of its bots.
"""

from taskqueues.db.sql import Sql
from taskqueues.gateway.hub import Hub
from taskqueues.matching import crews, detours
from taskqueues.matching.routes import is_routed
from taskqueues.model.detours import queue_behind
from taskqueues.settings import Settings
from taskqueues.store.dispatch import lanes

_PAUSE = 0.2
# Each of those that are woken polls, so wake only a few at each turn.
_WOKEN_AT_A_TIME = 16


class Lookout:
    def __init__(self, db: Sql, settings: Settings, hub: Hub) -> None:
        self._db = db
        self._settings = settings
        self._hub = hub
        self.detours: list[str] = []
        # The ids of the bots that matched each busy queue when it became busy.
        self._crews: dict[str, list[str]] = {}

    def turn(self) -> float:
        self.detours = sorted({lane.queue for lane in detours.in_use(self._db)})
        busy = {lane.queue for lane in lanes.queued_lanes(self._db, 0)} if len(self._hub) else ()
        self._crews = {queue: self._crew_of(queue) for queue in busy if is_routed(queue)}
        for name in (*self._crews, *self.detours):
            waiters = self._hub.waiters_of(self._crews.get(queue_behind(name), ()))
            for waiter in [each for each in waiters if not each.knows(name)][:_WOKEN_AT_A_TIME]:
                waiter.wake()
        return _PAUSE

    def _crew_of(self, queue: str) -> list[str]:
        known = self._crews.get(queue)
        return crews.bot_ids(self._db, self._settings, queue) if known is None else known
