"""Dividing one lane's room in Redis among its shares, by weighted fair queueing.

The package's docstring defines lanes, shares and turns, and `selection.py` defines overdue jobs.
"""

import heapq
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import Taken
from taskqueues.relay.fairness.next_jobs import NextJob
from taskqueues.store.dispatch.lanes import Room


class LaneScheduler:
    """One lane's fair clock, and the turns of the lane's jobs that are in Redis.

    The clock advances when workers claim jobs, and not when the relay publishes them. Suppose that
    tenant A has a backlog, and has filled the window with its turns 1 to 100. If tenant B now sends
    one job, that job gets an early turn, and is inserted near the front of the list. If it went to
    the back, a tenant that sends one job at a time would get only one start for each 100 of A's.
    """

    def __init__(self) -> None:
        self.clock = FairClock()
        # The turns of the jobs in Redis, in order.
        self._in_redis: list[float] = []
        # The number of jobs at the head of the list that an overdue job may not jump.
        self._protected = 0

    def __len__(self) -> int:
        return len(self._in_redis)

    def sync_with_redis(self, jobs: int) -> None:
        """Catch up with the workers, given how many of the lane's published jobs are unclaimed.

        The jobs that have gone are assumed to be the first in the list. The clock advances to the
        turn of the last of them.
        """
        if (claimed := len(self) - jobs) > 0:
            self.clock.serve(self._in_redis[claimed - 1])
            del self._in_redis[:claimed]
            self._protected = max(self._protected - claimed, 0)
        # There may be more jobs than expected, if another relay published them or the lane had no
        # rules at the time. Their shares are unknown, so they are charged to the share None.
        for _ in range(-claimed):
            insort(self._in_redis, self.clock.charge(None, 1))

    def comes_first(self, share: str) -> bool:
        """Say whether the share's next turn is earlier than that of every job in Redis."""
        return bool(self._in_redis) and self.clock.turn_of(share) < self._in_redis[0]

    def pick(
        self, offers: Mapping[NextJob, float], room: Room, needs_no_room: Callable[[NextJob], bool]
    ) -> Counter[NextJob]:
        """Divide `room` among the offers in the order of their turns. Return the job counts.

        `offers` has at most one entry for each share, with the most jobs that it may get. Once the
        room is used up, an offer that got nothing still gets one job if `needs_no_room` says so.
        Those extra jobs can at most double what the lane has in Redis.
        """
        clock, picks = self.clock, Counter[NextJob]()
        heap = [(clock.turn_of(next_job.share), next_job.age, next_job) for next_job in offers]
        heap = heapq.nsmallest(room.jobs + len(self), heap)
        for _ in range(room.jobs):
            if not heap:
                break
            turn, age, next_job = heapq.heappop(heap)
            picks[next_job] += 1
            if picks[next_job] < offers[next_job]:
                heapq.heappush(heap, (clock.turn_after(next_job.share, turn), age, next_job))
        for _, _, next_job in sorted(heap)[: len(self)]:
            if not picks[next_job] and needs_no_room(next_job):
                picks[next_job] = 1
        return picks

    def charge(self, jobs: Sequence[Taken], lane_counts: Mapping[str, int]) -> list[Taken]:
        """Give the jobs their turns, and return them in that order, with their places in the list.

        Each share's weight is divided by its entry in `lane_counts`. `SharedLaneCounter` in
        `picker.py` says why.
        """
        steps = ((job, lane_counts.get(job.share, 1) / job.weight) for job in jobs)
        turns = {job.id: self.clock.charge(job.share, step) for job, step in steps}
        charged = []
        for job in sorted(jobs, key=lambda job: turns[job.id]):
            turn = turns[job.id]
            ahead = bisect_right(self._in_redis, turn)
            if job.place is not None and self._protected < ahead:
                # The job is overdue, so it jumps to the front. It and the job that it jumps are
                # then protected. Otherwise the overdue jobs of two flows could take turns at
                # jumping the same job for ever.
                ahead, self._protected = self._protected, self._protected + 2
            place = ahead if ahead < len(self) else None
            # A job that has jumped takes the turn of the one behind it, to keep the list sorted.
            self._in_redis.insert(ahead, min([turn, *self._in_redis[ahead : ahead + 1]]))
            charged.append(job._replace(place=place))
        return charged
