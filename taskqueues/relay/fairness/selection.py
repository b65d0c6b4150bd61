"""One round of choosing jobs to publish, among the lanes that have rules.

A job is *overdue* here if a limit held it back while its lane published other jobs, and it would
otherwise have gone before them. That has nothing to do with deadlines. The package's docstring
defines the other terms.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from taskqueues.model.batching import SET_MILLISECONDS
from taskqueues.model.records import Lane, Taken
from taskqueues.relay.fairness.lane_scheduler import LaneScheduler
from taskqueues.relay.fairness.limits import LimitSharing
from taskqueues.relay.fairness.next_jobs import NextJob, NextJobs
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.store.dispatch.lanes import Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import FlowIn


@dataclass
class RuledLane:
    """What the relay remembers between passes about a lane that has rules."""

    next_jobs: NextJobs = field(default_factory=NextJobs)
    scheduler: LaneScheduler = field(default_factory=LaneScheduler)
    # When all of its flows are to be read again.
    next_scan: float = 0
    # When it last had a pending job.
    seen_at: float = 0


class Selection:
    """Chooses how many jobs to take from each flow. The constructor does the work.

    It changes no share's turn. `JobPicker` charges the shares afterwards, for the jobs that could
    really be taken.
    """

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
        # For each lane, the earliest turn among its jobs that have no limit.
        self._first_unlimited_turn = {
            lane: self._first_unlimited_turn_in(ruled) for lane, ruled in lanes.items()
        }
        # Jobs that need no room may go beyond the window, by as many as are in Redis already.
        most = {lane: room.jobs + len(lanes[lane].scheduler) for lane, room in rooms.items()}
        lines = (line for lane in lanes for line in self._offers_by_share(lane))
        self._granted = limit_sharing.grant(lines, most, self._allowance)
        # Seconds until a rate limit or a limit's pause lets a blocked job start.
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
        """Yield a request to the store for each flow that was picked from."""
        for next_job, jobs in self.picks.items():
            head = next_job.head
            # Under `concurrency=1` jobs must start in order. So if the flow's first job is locked
            # or has changed, the store must take nothing, and not the job behind it.
            in_order = any(self._allowance.room_of(b).concurrency == 1 for b in next_job.buckets)
            only = head.generation if in_order else None
            yield Room(head.queue, head.priority, jobs, head.flow, only)

    def marked(self, jobs: Sequence[Taken]) -> list[Taken]:
        """Return the jobs that were taken, each marked with how it is to be published.

        An overdue job gets `place=0`, which asks for the front of its list. The blocked jobs of
        these jobs' lanes are flagged as overtaken.
        """
        for lane in {job.lane for job in jobs}:
            for next_job in self._granted.blocked.get(lane, ()):
                next_job.was_overtaken = True
        overdue = {
            next_job.head.generation for next_job in self.picks if self._is_overdue(next_job)
        }
        patiences = {flow: self._patience_in(flow) for flow in {job.flow for job in jobs}}
        marked = []
        for job in jobs:
            if job.generation in overdue:
                job = job._replace(place=0)
            if job.patience > patiences[job.flow]:
                job = job._replace(patience=patiences[job.flow])
            marked.append(job)
        return marked

    def _patience_in(self, flow: str) -> int:
        """Return for how many milliseconds a job of the flow may be claimed while others run.

        It holds its permits for that time, so the tighter its limit, the less: a millisecond for
        each permit. Its claim spends a rate limit's token, so such a job must start at once.
        """
        rooms = [self._allowance.room_of(bucket) for bucket in flows.read(flow).buckets]
        if any(room.per_second for room in rooms):
            return 0
        return min([SET_MILLISECONDS, *(room.concurrency for room in rooms if room.concurrency)])

    def _offers_by_share(self, lane: Lane) -> Iterator[Iterator[NextJob]]:
        """Yield, for each share of the lane, the first jobs of its flows, oldest first.

        A full lane offers only the jobs that may exceed its window. Any other could not be
        published, and would use up room in a limit that another lane could have had.
        """
        is_full = self._rooms[lane].jobs <= 0
        for line in self._lanes[lane].next_jobs.by_share.values():
            ready = (next_job for next_job in line if next_job.skip_until <= self._now)
            yield takewhile(self._needs_no_room, ready) if is_full else ready

    def _needs_no_room(self, next_job: NextJob) -> bool:
        """Say whether the job may be published even if its lane's window is full."""
        scheduler = self._lanes[next_job.head.lane].scheduler
        return self._is_overdue(next_job) or scheduler.comes_first(next_job.share)

    def _is_overdue(self, next_job: NextJob) -> bool:
        """Say whether only its limits have kept this job behind jobs that are now in Redis.

        Such a job may exceed its lane's window, and goes to the front of the list. Otherwise it
        could wait for ever for its lane and its limits to have room at the same moment. A job is
        not overdue while an earlier one of its flow is in Redis.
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
