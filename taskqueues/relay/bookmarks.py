"""Finding the lanes with pending jobs, also while PostgreSQL cannot remove dead rows.

While any transaction stays open, each job leaves entries at the front of its lane's indexes, and a
look reads past them all. So after a slow look, the next ones start where it found live entries.
Until the next full pass they miss other lanes of those queues, and jobs that are put back.
"""

import time
from collections import defaultdict
from collections.abc import Collection

from taskqueues.db.sql import Sql
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import PendingLane
from taskqueues.store.flow_control.flows import FREE

_SLOW_SECONDS = 0.005
_SECONDS_A_LANE = 0.0005
# One slow look can be a busy machine's doing.
_SLOW_LOOKS = 3


class Bookmarks:
    def __init__(self, db: Sql) -> None:
        self._db = db
        self._by_queue: dict[str, list[PendingLane]] = {}
        self._slow_looks = 0

    def pending_lanes(self, queues: Collection[str] | None) -> list[PendingLane]:
        if queues is None:
            self._by_queue = {}
            return self._look(None)
        marked = [lane for queue in queues for lane in self._by_queue.get(queue, ())]
        others = [queue for queue in queues if queue not in self._by_queue]
        found = lanes.pending_from(self._db, marked) if marked else []
        return found + (self._look(others) if others else [])

    def _look(self, queues: Collection[str] | None) -> list[PendingLane]:
        began = time.monotonic()
        found = lanes.pending_lanes(self._db, queues)
        is_slow = time.monotonic() - began > _SLOW_SECONDS + len(found) * _SECONDS_A_LANE
        self._slow_looks = self._slow_looks + 1 if is_slow else 0
        if self._slow_looks >= _SLOW_LOOKS:
            by_queue = defaultdict(list)
            for lane in found:
                by_queue[lane.queue].append(lane)
            for queue, its in by_queue.items():
                if all(lane.first_flow == FREE and lane.wait <= 0 for lane in its):
                    self._by_queue[queue] = its
        return found
