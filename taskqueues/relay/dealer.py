"""Dealing each lane's room out to its flows, within their limits and in their shares' turns.

A lane whose jobs have no rules passes straight through.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from taskqueues.db.sql import Sql
from taskqueues.model.records import Lane, Taken
from taskqueues.relay.turns import Turns
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import PendingLane, Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FREE, PERMIT_FREED, FlowIn, Head

# Finding all of a lane's flows may take this share of the time. In between, they are remembered.
_SURVEY_SHARE = 0.1
# A flow whose first job cannot be taken, being locked or in a back-off, is passed over this long.
_STUCK_SECONDS = 0.25


@dataclass
class _Flows:
    turns: Turns = field(default_factory=Turns)
    # Those that are due, by flow.
    heads: dict[str, Head] = field(default_factory=dict)
    is_limited: bool = False
    next_survey: float = 0
    stuck_until: dict[str, float] = field(default_factory=dict)

    def oldest(self) -> tuple[float, int]:
        return min(((head.due_at, head.generation) for head in self.heads.values()), default=(0, 0))


class Dealer:
    def __init__(
        self,
        db: Sql,
        look_again: Callable[[Iterable[str], float], None] = lambda *_: None,
        survey_share: float = _SURVEY_SHARE,
    ) -> None:
        self._db = db
        self._look_again = look_again
        self._survey_share = survey_share
        self._lanes: dict[Lane, _Flows] = {}

    def with_rivals(self, queues: Collection[str]) -> set[str]:
        """Queues that may want the same permits are looked at together, so the oldest job wins."""
        limited = {lane.queue for lane, known in self._lanes.items() if known.is_limited}
        if PERMIT_FREED in queues or not limited.isdisjoint(queues):
            return limited.union(queues) - {PERMIT_FREED}
        return set(queues)

    def look(self, found: list[PendingLane], queues: Collection[str] | None) -> list[PendingLane]:
        """Given the lanes of these queues, or of all, return those with a due job not paused."""
        ruled = {lane.lane: lane for lane in found if lane.first_flow != FREE}
        for emptied in self._lanes.keys() - ruled.keys():
            if queues is None or emptied.queue in queues:
                del self._lanes[emptied]
        self._survey(ruled)
        plain = [lane for lane in found if lane.first_flow == FREE]
        for lane in plain:
            if lane.wait > 0:
                self._look_again([lane.queue], lane.wait)
        return [lane for lane in plain if lane.wait <= 0] + [
            _as_its_flows_are(lane, heads.values())
            for key, lane in ruled.items()
            if (heads := self._lanes[key].heads)
        ]

    def take(self, rooms: Sequence[Room]) -> tuple[list[Taken], bool]:
        """Return the jobs to publish in order, and whether another try may find more at once."""
        ruled = {room.lane: room for room in rooms if room.lane in self._lanes}
        if not ruled:
            return lanes.take(self._db, rooms), False
        limited = any(self._lanes[lane].is_limited for lane in ruled)
        allowance = Allowance.read(self._db) if limited else Allowance()
        oldest_first = sorted(ruled, key=lambda k: (k.priority, self._lanes[k].oldest()))
        dealt = [room for lane in oldest_first for room in self._deal(ruled[lane], allowance)]
        wanted = [*(room for room in rooms if room.lane not in ruled), *dealt]
        jobs = lanes.take(self._db, wanted) if wanted else []

        by_lane = defaultdict(list)
        for job in jobs:
            # A rate counts starts, which in a batch could come long after the claim.
            buckets = map(allowance.room_of, flows.read(job.flow).buckets)
            alone = any(bucket.per_second for bucket in buckets)
            by_lane[job.lane].append(job._replace(batch_size=1) if alone else job)
        for lane in by_lane.keys() & ruled.keys():
            by_lane[lane] = self._lanes[lane].turns.charge(by_lane[lane])
        return [job for lane in by_lane.values() for job in lane], self._move_on(dealt, jobs)

    def _survey(self, ruled: Collection[Lane]) -> None:
        began = time.monotonic()
        known = {lane: self._lanes.get(lane) or _Flows() for lane in ruled}
        self._lanes.update(known)
        stale = [lane for lane, each in known.items() if each.next_survey <= began]
        heads = flows.all_heads(self._db, stale)
        for lane in stale:
            known[lane].heads, known[lane].is_limited = {}, False
        self._remember(heads)
        for lane in stale:
            each = known[lane]
            each.turns.keep_only({flows.read(flow).share for flow in each.heads})
            each.stuck_until = {k: at for k, at in each.stuck_until.items() if at > began}
        for lane in stale:
            known[lane].next_survey = began + (time.monotonic() - began) / self._survey_share
        # However many flows there are, the jobs without rules are found at once.
        others = known.keys() - stale
        self._refresh([FlowIn(lane, FREE) for lane in others])
        for lane in others:
            self._look_again([lane.queue], known[lane].next_survey - began)

    def _deal(self, room: Room, allowance: Allowance) -> Iterator[Room]:
        known, now = self._lanes[room.lane], time.monotonic()
        heads = [
            head for flow, head in known.heads.items() if known.stuck_until.get(flow, 0) <= now
        ]
        for head, jobs in known.turns.pick(heads, room, allowance).items():
            buckets = map(allowance.room_of, flows.read(head.flow).buckets)
            in_order = any(bucket.concurrency == 1 for bucket in buckets)
            yield room._replace(
                flow=head.flow, jobs=jobs, only=head.generation if in_order else None
            )
        if known.turns.wait < math.inf:
            self._look_again([room.queue], known.turns.wait)

    def _move_on(self, dealt: Sequence[Room], jobs: Sequence[Taken]) -> bool:
        """Read the new heads of the flows that were dealt room. Say whether any left some over."""
        given = {FlowIn(room.lane, room.flow): room.jobs for room in dealt}
        before = {key: self._lanes[key.lane].heads[key.flow].generation for key in given}
        taken = Counter(FlowIn(job.lane, job.flow) for job in jobs)
        for head in self._refresh(given):
            key = FlowIn(head.lane, head.flow)
            if head.generation == before[key] and not taken[key]:
                self._lanes[head.lane].stuck_until[head.flow] = time.monotonic() + _STUCK_SECONDS
        return any(taken[key] < count for key, count in given.items())

    def _refresh(self, wanted: Collection[FlowIn]) -> list[Head]:
        heads = flows.some_heads(self._db, wanted)
        for each in wanted:
            self._lanes[each.lane].heads.pop(each.flow, None)
        self._remember(heads)
        return heads

    def _remember(self, heads: Iterable[Head]) -> None:
        soonest: dict[str, float] = {}
        for head in heads:
            if head.wait > 0:
                soonest[head.queue] = min(head.wait, soonest.get(head.queue, math.inf))
            else:
                known = self._lanes[head.lane]
                known.heads[head.flow] = head
                known.is_limited = known.is_limited or bool(flows.read(head.flow).buckets)
        for queue, wait in soonest.items():
            self._look_again([queue], wait)


def _as_its_flows_are(lane: PendingLane, heads: Collection[Head]) -> PendingLane:
    """Its window takes the first job to stand for the others. `Turns` counts each flow's own."""
    return lane._replace(
        wait=min(head.wait for head in heads),
        first_batch_size=max(head.batch_size for head in heads),
        first_bytes=min(head.bytes for head in heads),
    )
