"""All the reads and writes of a publishing pass, in PostgreSQL and in Redis.

`Dispatcher` and `relay/fairness/` do no I/O except through `Backlog`. So the tests can run them
against a simulation of it (`tests/flow/simulation.py`).
"""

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
from taskqueues.relay.publishing.messages import by_ticket, publish
from taskqueues.relay.publishing.served import ServedQueues
from taskqueues.settings import Settings
from taskqueues.store.dispatch import batches, lanes
from taskqueues.store.dispatch.lanes import PendingLane, Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FREE, FlowIn, Head
from taskqueues.store.flow_control.rooms import RoomReader

# Reading the pending lanes is slow if it takes over the first time, plus the second for each lane.
_SLOW_SECONDS = 0.005
_SECONDS_PER_LANE = 0.0005
# Bookmarks are set only after this many slow reads in a row, since one may be due to a busy
# machine.
_SLOW_READS = 3
# Which workers serve each queue is cached for this many seconds, plus this many times as long as
# the queries took.
_CREW_SECONDS, _CREW_REST = 2, 50


class Backlog:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        broker: Broker,
        served_queues: ServedQueues,
        on_publish: Callable[[Sequence[Taken]], None] = lambda _: None,
        on_gather: Callable[[], None] = lambda: None,
    ) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker
        self._served_queues = served_queues
        self._on_publish = on_publish
        self._bookmarks = Bookmarks(db)
        self._on_gather = on_gather
        self._rooms = RoomReader(db, self.crews)
        self._crews: dict[str, int | None] = {}
        self._crews_until = 0.0

    def now(self) -> float:
        return time.monotonic()

    def pending_lanes(self, queues: Collection[str] | None) -> list[PendingLane]:
        return self._bookmarks.pending_lanes(queues)

    def served(self, queues: Collection[str]) -> set[str]:
        """Return those of the queues that may be published to. See `served.py`."""
        return self._served_queues.served(queues)

    def crews(self, queues: Collection[str]) -> dict[str, int]:
        """Return a hash of the live workers that serve each queue, leaving out queues with none.

        Two queues have the same hash if the same workers serve them.
        """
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
        """Return the first pending job of every flow in these lanes, except for paused flows."""
        return flows.all_heads(self._db, wanted)

    def some_heads(self, wanted: Collection[FlowIn]) -> list[Head]:
        """Return the first pending job of each of these flows."""
        return flows.some_heads(self._db, wanted)

    def allowance(self) -> Allowance:
        """Return how much room each limit has now."""
        return self._rooms.read()

    def take(self, rooms: Sequence[Room]) -> list[Taken]:
        """Mark as queued the due jobs that fit into `rooms`, and return them."""
        return lanes.take(self._db, rooms)

    def publish(self, jobs: Sequence[Taken]) -> Counter[Lane]:
        """Push the jobs' tickets to Redis. Return how many jobs went to each lane's own list.

        The jobs of a batch that is not full yet may be left to wait for more.
        """
        groups, waiting = by_ticket(with_detours(self._db, self._settings, jobs))
        if waiting:
            batches.gather(self._db, waiting)
            self._on_gather()
        if sent := [job for group in groups for job in group]:
            publish(self._db, self._broker, groups)
            self._on_publish(sent)
        return Counter([job.lane for job in sent if not job.detour])


class Bookmarks:
    """Finds the lanes with pending jobs, and stays fast while PostgreSQL cannot vacuum.

    While any transaction stays open, every finished job leaves dead entries at the front of its
    lane's indexes, and each read has to step over all of them. So when reads become slow, this
    class remembers where each lane's live entries began, and starts the following reads there.

    Such a read misses the queue's other lanes, and jobs that were made pending again before the
    bookmark. The next full pass drops the bookmarks, and finds those.
    """

    def __init__(self, db: Sql) -> None:
        self._db = db
        self._by_queue: dict[str, list[PendingLane]] = {}
        self._slow_reads = 0

    def pending_lanes(self, queues: Collection[str] | None) -> list[PendingLane]:
        """Return the lanes with pending jobs in these queues. None means a full pass, over all."""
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
                # Bookmark a queue only if all its lanes have a due job and no rules.
                if all(lane.first_flow == FREE and lane.wait <= 0 for lane in queue_lanes):
                    self._by_queue[queue] = queue_lanes
        return found
