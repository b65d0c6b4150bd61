"""One choice of the jobs to publish next, among lanes whose jobs have rules."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from taskqueues.model.records import Lane, Taken
from taskqueues.relay.fairness.fronts import Front, Fronts
from taskqueues.relay.fairness.limits import LimitSharing
from taskqueues.relay.fairness.turns import Turns
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.store.dispatch.lanes import Room, Start
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FlowIn


@dataclass
class RuledLane:
    fronts: Fronts = field(default_factory=Fronts)
    turns: Turns = field(default_factory=Turns)
    next_survey: float = 0
    seen_at: float = 0


class Deal:
    """One choice of jobs. Nobody is charged for it until the jobs have really been taken."""

    def __init__(
        self,
        backlog: Backlog,
        lanes: dict[Lane, RuledLane],
        rooms: dict[Lane, Room],
        grants: LimitSharing,
    ) -> None:
        self._lanes, self._rooms, self._now = lanes, rooms, backlog.now()
        is_limited = any(ruled.fronts.limited for ruled in lanes.values())
        self._allowance = backlog.allowance() if is_limited else Allowance()
        # The earliest turn of a job that no limit can hold back.
        self._first_free = {lane: self._first_free_in(ruled) for lane, ruled in lanes.items()}
        most = {lane: room.jobs + len(lanes[lane].turns) for lane, room in rooms.items()}
        lines = (line for lane in lanes for line in self._lines_in(lane))
        self._granted = grants.grant(lines, most, self._allowance)
        self.wait = self._granted.wait
        self.picks: Counter[Front] = Counter()
        self._picked_in: Counter[Lane] = Counter()
        for lane, offers in self._granted.offers.items():
            picks = lanes[lane].turns.pick(offers, rooms[lane], self._needs_no_room)
            self.picks.update(picks)
            self._picked_in[lane] = picks.total()

    def leaves_room(self, lane: Lane) -> bool:
        return self._picked_in[lane] < self._rooms[lane].jobs

    def rooms(self) -> Iterator[Room]:
        for front, jobs in self.picks.items():
            head, room = front.head, self._rooms[front.head.lane]
            in_order = any(self._allowance.room_of(b).concurrency == 1 for b in front.buckets)
            only = head.generation if in_order else None
            messages = max(room.messages, 1)
            yield Room(
                head.queue, head.priority, jobs, messages, room.bytes, head.flow, only, Start()
            )

    def marked(self, jobs: Sequence[Taken]) -> list[Taken]:
        """Note whom these jobs have passed, and return them with how they are to be published."""
        for lane in {job.lane for job in jobs}:
            for front in self._granted.blocked.get(lane, ()):
                front.was_passed = True
        passed = {front.head.generation for front in self.picks if self._is_overdue(front)}
        marked = []
        for job in jobs:
            if job.generation in passed:
                job = job._replace(place=0)
            # A rate counts starts, which in a pack could come long after the claim.
            if any(self._allowance.room_of(b).per_second for b in flows.read(job.flow).buckets):
                job = job._replace(batch_size=1)
            marked.append(job)
        return marked

    def _lines_in(self, lane: Lane) -> Iterator[Iterator[Front]]:
        """A full lane offers only jobs that need no room in it, so as to tie up none in a limit."""
        is_full = self._rooms[lane].jobs <= 0
        for line in self._lanes[lane].fronts.by_share.values():
            ready = (front for front in line if front.stuck_until <= self._now)
            yield takewhile(self._needs_no_room, ready) if is_full else ready

    def _needs_no_room(self, front: Front) -> bool:
        turns = self._lanes[front.head.lane].turns
        return self._is_overdue(front) or turns.comes_first(front.share)

    def _is_overdue(self, front: Front) -> bool:
        """Say whether, but for its limits, it would have gone before jobs that are now in Redis.

        Such a job needs no room in its lane, and goes to the front. Else it could wait for ever for
        its lane and its limits to have room at the same moment.
        """
        lane = front.head.lane
        return (
            front.was_passed
            and self._lanes[lane].turns.clock.turn_of(front.share) <= self._first_free[lane]
            and FlowIn(lane, front.head.flow) not in self._allowance.flows_under_way
        )

    @staticmethod
    def _first_free_in(ruled: RuledLane) -> float:
        fronts = ruled.fronts.by_flow.values() if ruled.fronts.limited else ()
        turns = (ruled.turns.clock.turn_of(front.share) for front in fronts if not front.buckets)
        return min(turns, default=math.inf)
