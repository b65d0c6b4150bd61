"""What the limits have room for at one moment. Relays publish by it, and `explain` reads it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Self

from taskqueues.db.sql import Sql
from taskqueues.model.records import Lane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, BucketRoom, Flow, UnderWay

_LONGEST_GATHERING = 0.02


class Allowance:
    """A job that is under way counts as if it had started, since it is about to.

    Once its reservation has run out, it counts only in its own lane. So a queue whose workers are
    busy or gone keeps no permit from the others, and is not sent more that it cannot start.
    """

    def __init__(self, under_way: Iterable[UnderWay] = (), rooms: Iterable[BucketRoom] = ()):
        self._rooms = {(room.name, room.key): room for room in rooms}
        self._spent: Counter[Bucket] = Counter()
        self._stranded: Counter[tuple[Lane, Bucket]] = Counter()
        for queue, priority, flow, jobs, reserved in under_way:
            for bucket in flows.read(flow).buckets:
                if reserved:
                    self._spent[bucket] += jobs
                else:
                    self._stranded[Lane(queue, priority), bucket] += jobs

    @classmethod
    def read(cls, sql: Sql) -> Self:
        # In this order, a job that is claimed in between is counted twice and not missed.
        return cls(flows.under_way(sql), flows.rooms(sql))

    def room_of(self, bucket: Bucket) -> BucketRoom:
        found = self._rooms.get(bucket) or self._rooms.get((bucket.name, None))
        return found or BucketRoom(*bucket, None, None, None, None, None)

    def wait(self, lane: Lane, bucket: Bucket) -> float:
        """Return 0 if another job fits, else the seconds until one does: infinity for a permit."""
        room = self.room_of(bucket)
        wanted = self._spent.get(bucket, 0) + self._stranded.get((lane, bucket), 0) + 1
        if room.permits is not None and room.permits < wanted:
            return math.inf
        if room.tokens is None or room.tokens >= wanted:
            return 0
        assert room.per_second
        assert room.most_tokens
        # At a high rate, let a few tokens gather, but none spill.
        gathering = min((room.most_tokens - 1) / 2 / room.per_second, _LONGEST_GATHERING)
        return max((wanted - room.tokens) / room.per_second, gathering)

    def exhausted(self, lane: Lane, flow: Flow) -> list[Bucket]:
        return [bucket for bucket in flow.buckets if self.wait(lane, bucket)]

    def spend(self, buckets: Iterable[Bucket]) -> None:
        for bucket in buckets:
            self._spent[bucket] += 1
