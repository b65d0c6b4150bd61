"""One choice of the jobs to publish next, among lanes whose jobs have rules."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from taskqueues.model.records import Lane, Taken
from taskqueues.relay.fairness.lane_scheduler import LaneScheduler
from taskqueues.relay.fairness.limits import LimitSharing
from taskqueues.relay.fairness.next_jobs import NextJob, NextJobs
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.store.dispatch.lanes import Room, Start
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FlowIn


@dataclass
class RuledLane:
    next_jobs: NextJobs = field(default_factory=NextJobs)
    scheduler: LaneScheduler = field(default_factory=LaneScheduler)
    next_scan: float = 0
    seen_at: float = 0


class Selection:
    """One choice of jobs. Nobody is charged for it until the jobs have really been taken."""

    def __init__(
        self,
        backlog: Backlog,
        lanes: dict[Lane, RuledLane],
        rooms: dict[Lane, Room],
        limit_sharing: LimitSharing,
    ) -> None:
        self._lanes, self._rooms, self._now = lanes, rooms, backlog.now()
        is_limited = any(ruled.next_jobs.limited for ruled in lanes.values())
        self._allowance = backlog.allowance() if is_limited else Allowance()
        # The earliest turn of a job that no limit can hold back.
        self._first_unlimited_turn = {
            lane: self._first_unlimited_turn_in(ruled) for lane, ruled in lanes.items()
        }
        most = {lane: room.jobs + len(lanes[lane].scheduler) for lane, room in rooms.items()}
        lines = (line for lane in lanes for line in self._offers_by_share(lane))
        self._granted = limit_sharing.grant(lines, most, self._allowance)
        self.wait = self._granted.wait
        self.picks: Counter[NextJob] = Counter()
        self._picked_in: Counter[Lane] = Counter()
        for lane, offers in self._granted.offers.items():
            picks = lanes[lane].scheduler.pick(offers, rooms[lane], self._needs_no_room)
            self.picks.update(picks)
            self._picked_in[lane] = picks.total()

    def leaves_room(self, lane: Lane) -> bool:
        return self._picked_in[lane] < self._rooms[lane].jobs

    def rooms(self) -> Iterator[Room]:
        for next_job, jobs in self.picks.items():
            head, room = next_job.head, self._rooms[next_job.head.lane]
            in_order = any(self._allowance.room_of(b).concurrency == 1 for b in next_job.buckets)
            only = head.generation if in_order else None
            messages = max(room.messages, 1)
            yield Room(
                head.queue, head.priority, jobs, messages, room.bytes, head.flow, only, Start()
            )

    def marked(self, jobs: Sequence[Taken]) -> list[Taken]:
        """Note whom these jobs have passed, and return them with how they are to be published."""
        for lane in {job.lane for job in jobs}:
            for next_job in self._granted.blocked.get(lane, ()):
                next_job.was_overtaken = True
        overdue = {
            next_job.head.generation for next_job in self.picks if self._is_overdue(next_job)
        }
        marked = []
        for job in jobs:
            if job.generation in overdue:
                job = job._replace(place=0)
            # A rate counts starts, which in a pack could come long after the claim.
            if any(self._allowance.room_of(b).per_second for b in flows.read(job.flow).buckets):
                job = job._replace(batch_size=1)
            marked.append(job)
        return marked

    def _offers_by_share(self, lane: Lane) -> Iterator[Iterator[NextJob]]:
        """A full lane offers only jobs that need no room in it, so as to tie up none in a limit."""
        is_full = self._rooms[lane].jobs <= 0
        for line in self._lanes[lane].next_jobs.by_share.values():
            ready = (next_job for next_job in line if next_job.skip_until <= self._now)
            yield takewhile(self._needs_no_room, ready) if is_full else ready

    def _needs_no_room(self, next_job: NextJob) -> bool:
        scheduler = self._lanes[next_job.head.lane].scheduler
        return self._is_overdue(next_job) or scheduler.comes_first(next_job.share)

    def _is_overdue(self, next_job: NextJob) -> bool:
        """Say whether, but for its limits, it would have gone before jobs that are now in Redis.

        Such a job needs no room in its lane, and goes to the front. Else it could wait for ever for
        its lane and its limits to have room at the same moment.
        """
        lane = next_job.head.lane
        return (
            next_job.was_overtaken
            and self._lanes[lane].scheduler.clock.turn_of(next_job.share)
            <= self._first_unlimited_turn[lane]
            and FlowIn(lane, next_job.head.flow) not in self._allowance.flows_under_way
        )

    @staticmethod
    def _first_unlimited_turn_in(ruled: RuledLane) -> float:
        next_jobs = ruled.next_jobs.by_flow.values() if ruled.next_jobs.limited else ()
        turns = (
            ruled.scheduler.clock.turn_of(next_job.share)
            for next_job in next_jobs
            if not next_job.buckets
        )
        return min(turns, default=math.inf)
