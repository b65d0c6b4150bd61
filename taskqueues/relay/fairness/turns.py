"""Sharing one lane's room in Redis among its shares."""

import heapq
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import Taken
from taskqueues.relay.fairness.fronts import Front
from taskqueues.store.dispatch.lanes import Room


class Turns:
    """The clock moves on as workers take jobs from Redis, and not as the relay puts them there.

    A backlog fills the lane's window with its coming turns. So a job whose turn comes sooner is
    inserted among those. Else a share that sends one job at a time would get one start per window.
    """

    def __init__(self) -> None:
        self.clock = FairClock()
        # The turns of the jobs in Redis, in order.
        self._in_redis: list[float] = []
        self._jobs_a_message = 1.0
        # How many of the first of them no overdue job may pass.
        self._unpassable = 0

    def __len__(self) -> int:
        return len(self._in_redis)

    def follow(self, jobs: int, messages: int) -> None:
        """Learn how much of the lane has been published and not yet claimed."""
        if (claimed := len(self) - jobs) > 0:
            self.clock.serve(self._in_redis[claimed - 1])
            del self._in_redis[:claimed]
            self._unpassable = max(self._unpassable - claimed, 0)
        for _ in range(-claimed):  # another relay has published them, or the lane had no rules then
            insort(self._in_redis, self.clock.charge(None, 1))
        self._jobs_a_message = jobs / messages if messages else 1

    def comes_first(self, share: str) -> bool:
        """Say whether its turn comes before that of every job in Redis."""
        return bool(self._in_redis) and self.clock.turn_of(share) < self._in_redis[0]

    def pick(
        self, offers: Mapping[Front, float], room: Room, needs_no_room: Callable[[Front], bool]
    ) -> Counter[Front]:
        """Deal the room out, up to each offer's number of jobs. A share has one offer at most.

        Jobs that need no room can at most double what is in Redis.
        """
        clock, picks = self.clock, Counter[Front]()
        line = [(clock.turn_of(front.share), front.age, front) for front in offers]
        line = heapq.nsmallest(room.jobs + len(self), line)
        jobs, messages, size = room.jobs, room.messages - 1e-6, room.bytes
        while line and min(jobs, messages, size) > 0:
            turn, age, front = heapq.heappop(line)
            picks[front] += 1
            jobs, messages = jobs - 1, messages - 1 / front.head.batch_size
            size -= front.head.bytes
            if picks[front] < offers[front]:
                heapq.heappush(line, (clock.turn_after(front.share, turn), age, front))
        for _, _, front in sorted(line)[: len(self)]:
            if size > 0 and not picks[front] and needs_no_room(front):
                picks[front], size = 1, size - front.head.bytes
        return picks

    def charge(self, jobs: Sequence[Taken], spreads: Mapping[str, int]) -> list[Taken]:
        """Give the jobs their turns, and return them in that order. See `spread.py`."""
        steps = ((job, spreads.get(job.share, 1) / job.weight) for job in jobs)
        turns = {job.id: self.clock.charge(job.share, step) for job, step in steps}
        charged = []
        for job in sorted(jobs, key=lambda job: turns[job.id]):
            turn = turns[job.id]
            ahead = bisect_right(self._in_redis, turn)
            if job.place is not None and self._unpassable < ahead:
                # It is overdue. It passes the first job only once, or two such flows could take
                # turns in passing it for ever.
                ahead, self._unpassable = self._unpassable, self._unpassable + 2
            place = int(ahead / self._jobs_a_message) if ahead < len(self) else None
            self._in_redis.insert(ahead, min([turn, *self._in_redis[ahead : ahead + 1]]))
            charged.append(job._replace(place=place))
        return charged
