"""All that dispatch reads and writes. The rest of it is pure, and the tests simulate this part."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker
from taskqueues.db.engine import Database
from taskqueues.db.sql import Sql
from taskqueues.matching import crews
from taskqueues.matching.detours import with_detours
from taskqueues.model.records import Lane, Taken
from taskqueues.relay.publishing.messages import publish
from taskqueues.relay.publishing.packer import Packer
from taskqueues.relay.publishing.served import ServedQueues
from taskqueues.settings import Settings
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import PendingLane, Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FREE, FlowIn, Head
from taskqueues.store.flow_control.rooms import RoomReader

_SLOW_SECONDS = 0.005
_SECONDS_PER_LANE = 0.0005
# One slow look can be a busy machine's doing.
_SLOW_READS = 3
# Crews are read anew after this long, or after this many times as long as reading them took.
_CREW_SECONDS, _CREW_REST = 2, 50


class Backlog:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        broker: Broker,
        served_queues: ServedQueues,
        on_publish: Callable[[Sequence[Taken]], None] = lambda _: None,
    ) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker
        self._served_queues = served_queues
        self._on_publish = on_publish
        self._bookmarks = Bookmarks(db)
        self._packer = Packer(db)
        self._rooms = RoomReader(db, self.crews)
        self._crews: dict[str, int | None] = {}
        self._crews_until = 0.0

    def now(self) -> float:
        return time.monotonic()

    def pending_lanes(self, queues: Collection[str] | None) -> list[PendingLane]:
        return self._bookmarks.pending_lanes(queues)

    def served(self, queues: Collection[str]) -> set[str]:
        return self._served_queues.served(queues)

    def crews(self, queues: Collection[str]) -> dict[str, int]:
        """Return a number for each queue that has live workers. The same workers give the same."""
        began = time.monotonic()
        if began > self._crews_until:
            self._crews, self._crews_until = {}, began + _CREW_SECONDS
        if missing := [queue for queue in queues if queue not in self._crews]:
            self._crews |= dict.fromkeys(missing) | crews.digests(self._db, self._settings, missing)
            self._crews_until += (time.monotonic() - began) * _CREW_REST
        return {queue: crew for queue in queues if (crew := self._crews[queue]) is not None}

    def lengths_in_redis(self, wanted: Sequence[Lane]) -> list[int]:
        with self._broker.link() as link:
            return lists.lane_lengths(link, wanted)

    def all_heads(self, wanted: Collection[Lane]) -> list[Head]:
        return flows.all_heads(self._db, wanted)

    def some_heads(self, wanted: Collection[FlowIn]) -> list[Head]:
        return flows.some_heads(self._db, wanted)

    def allowance(self) -> Allowance:
        return self._rooms.read()

    def take(self, rooms: Sequence[Room]) -> list[Taken]:
        return lanes.take(self._db, rooms)

    def publish(self, jobs: Sequence[Taken]) -> Counter[Lane]:
        """Return how many messages went to each lane."""
        packs = self._packer.pack(with_detours(self._db, self._settings, jobs))
        if not packs:
            return Counter()
        sent = publish(self._db, self._settings, self._broker, packs)
        self._on_publish([job for pack in packs for job in pack])
        return sent

    @property
    def batch_due_at(self) -> float:
        """At this time `publish` has a batch to send, even if it is given no job."""
        return self._packer.due_at


# MERGED: Finding the lanes with pending jobs, also while PostgreSQL cannot remove dead rows.
#
# While any transaction stays open, each job leaves entries at the front of its lane's indexes, and a
# look reads past them all. So after a slow look, the next ones start where it found live entries.
# Until the next full pass they miss other lanes of those queues, and jobs that are put back.


class Bookmarks:
    def __init__(self, db: Sql) -> None:
        self._db = db
        self._by_queue: dict[str, list[PendingLane]] = {}
        self._slow_reads = 0

    def pending_lanes(self, queues: Collection[str] | None) -> list[PendingLane]:
        if queues is None:
            self._by_queue = {}
            return self._read(None)
        marked = [lane for queue in queues for lane in self._by_queue.get(queue, ())]
        others = [queue for queue in queues if queue not in self._by_queue]
        found = lanes.pending_from(self._db, marked) if marked else []
        return found + (self._read(others) if others else [])

    def _read(self, queues: Collection[str] | None) -> list[PendingLane]:
        began = time.monotonic()
        found = lanes.pending_lanes(self._db, queues)
        is_slow = time.monotonic() - began > _SLOW_SECONDS + len(found) * _SECONDS_PER_LANE
        self._slow_reads = self._slow_reads + 1 if is_slow else 0
        if self._slow_reads >= _SLOW_READS:
            by_queue = defaultdict(list)
            for lane in found:
                by_queue[lane.queue].append(lane)
            for queue, queue_lanes in by_queue.items():
                if all(lane.first_flow == FREE and lane.wait <= 0 for lane in queue_lanes):
                    self._by_queue[queue] = queue_lanes
        return found
