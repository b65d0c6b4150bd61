"""Sharing one lane's room in Redis among its shares."""

import heapq
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import Taken
from taskqueues.relay.fairness.next_jobs import NextJob
from taskqueues.store.dispatch.lanes import Room


class LaneScheduler:
    """The clock moves on as workers take jobs from Redis, and not as the relay puts them there.

    A backlog fills the lane's window with its coming turns. So a job whose turn comes sooner is
    inserted among those. Else a share that sends one job at a time would get one start per window.
    """

    def __init__(self) -> None:
        self.clock = FairClock()
        # The turns of the jobs in Redis, in order.
        self._in_redis: list[float] = []
        self._jobs_per_message = 1.0
        # How many of the first of them no overdue job may pass.
        self._protected = 0

    def __len__(self) -> int:
        return len(self._in_redis)

    def sync_with_redis(self, jobs: int, messages: int) -> None:
        """Learn how much of the lane has been published and not yet claimed."""
        if (claimed := len(self) - jobs) > 0:
            self.clock.serve(self._in_redis[claimed - 1])
            del self._in_redis[:claimed]
            self._protected = max(self._protected - claimed, 0)
        for _ in range(-claimed):  # another relay has published them, or the lane had no rules then
            insort(self._in_redis, self.clock.charge(None, 1))
        self._jobs_per_message = jobs / messages if messages else 1

    def comes_first(self, share: str) -> bool:
        """Say whether its turn comes before that of every job in Redis."""
        return bool(self._in_redis) and self.clock.turn_of(share) < self._in_redis[0]

    def pick(
        self, offers: Mapping[NextJob, float], room: Room, needs_no_room: Callable[[NextJob], bool]
    ) -> Counter[NextJob]:
        """Deal the room out, up to each offer's number of jobs. A share has one offer at most.

        Jobs that need no room can at most double what is in Redis.
        """
        clock, picks = self.clock, Counter[NextJob]()
        heap = [(clock.turn_of(next_job.share), next_job.age, next_job) for next_job in offers]
        heap = heapq.nsmallest(room.jobs + len(self), heap)
        jobs, messages, size = room.jobs, room.messages - 1e-6, room.bytes
        while heap and min(jobs, messages, size) > 0:
            turn, age, next_job = heapq.heappop(heap)
            picks[next_job] += 1
            jobs, messages = jobs - 1, messages - 1 / next_job.head.batch_size
            size -= next_job.head.bytes
            if picks[next_job] < offers[next_job]:
                heapq.heappush(heap, (clock.turn_after(next_job.share, turn), age, next_job))
        for _, _, next_job in sorted(heap)[: len(self)]:
            if size > 0 and not picks[next_job] and needs_no_room(next_job):
                picks[next_job], size = 1, size - next_job.head.bytes
        return picks

    def charge(self, jobs: Sequence[Taken], lane_counts: Mapping[str, int]) -> list[Taken]:
        """Give the jobs their turns, and return them in that order. See `spread.py`."""
        steps = ((job, lane_counts.get(job.share, 1) / job.weight) for job in jobs)
        turns = {job.id: self.clock.charge(job.share, step) for job, step in steps}
        charged = []
        for job in sorted(jobs, key=lambda job: turns[job.id]):
            turn = turns[job.id]
            ahead = bisect_right(self._in_redis, turn)
            if job.place is not None and self._protected < ahead:
                # It is overdue. It passes the first job only once, or two such flows could take
                # turns in passing it for ever.
                ahead, self._protected = self._protected, self._protected + 2
            place = int(ahead / self._jobs_per_message) if ahead < len(self) else None
            self._in_redis.insert(ahead, min([turn, *self._in_redis[ahead : ahead + 1]]))
            charged.append(job._replace(place=place))
        return charged
