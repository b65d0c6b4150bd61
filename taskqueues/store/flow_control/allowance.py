"""What the limits have room for at one moment. Relays publish by it, and `explain` reads it.

A job that has been published and not yet claimed is *under way*. It counts as if it had started:

- For a few seconds it counts everywhere. That is its reservation.
- After that it counts only in its own lane, so that a queue whose workers are busy or gone does not
  keep a limit from the others.
- If its worker then finds the limit used up, the job is published again in its turn. This time its
  reservation lasts until it starts, as long as a live worker serves its queue.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from taskqueues.model.records import Lane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, FlowIn

_LONGEST_GATHERING = 0.02


class UnderWay(NamedTuple):
    queue: str
    priority: int
    flow: str
    jobs: int
    is_fresh: bool
    refused: bool


class BucketRoom(NamedTuple):
    """`permits` is None without a concurrency, and `tokens` without a rate."""

    permits: int | None = None
    tokens: float | None = None
    concurrency: int | None = None
    per_second: float | None = None
    most_tokens: float | None = None


class Rooms(NamedTuple):
    # The buckets that jobs have drawn on.
    drawn: Mapping[Bucket, BucketRoom]
    # Any other is full. This has those with limits of their own, by name and key.
    overridden: Mapping[str, Mapping[str, BucketRoom]]
    full: Mapping[str, BucketRoom]
    # Seconds until each pause ends. The key '' stands for the whole limit.
    pauses: Mapping[Bucket, float]


_NO_ROOMS = Rooms({}, {}, {}, {})
_UNLIMITED = BucketRoom()


class Allowance:
    def __init__(
        self,
        under_way: Iterable[UnderWay] = (),
        rooms: Rooms = _NO_ROOMS,
        served: Collection[str] = (),
    ) -> None:
        """`served` has those queues of refused jobs that a live worker serves."""
        self._rooms = rooms
        self._spent: Counter[Bucket] = Counter()
        self._lapsed: Counter[tuple[Lane, Bucket]] = Counter()
        self._lasting: dict[Bucket, Counter[Lane]] = defaultdict(Counter)
        self.flows_under_way: set[FlowIn] = set()
        for each in under_way:
            lane = Lane(each.queue, each.priority)
            self.flows_under_way.add(FlowIn(lane, each.flow))
            for bucket in flows.read(each.flow).buckets:
                if each.is_fresh:
                    self._spent[bucket] += each.jobs
                elif each.refused and each.queue in served:
                    self._lasting[bucket][lane] += each.jobs
                else:
                    self._lapsed[lane, bucket] += each.jobs

    def room_of(self, bucket: Bucket) -> BucketRoom:
        rooms = self._rooms
        if found := rooms.drawn.get(bucket):
            return found
        own = rooms.overridden.get(bucket.name)
        return (own and own.get(bucket.key)) or rooms.full.get(bucket.name, _UNLIMITED)

    def paused_for(self, bucket: Bucket) -> float:
        pauses = self._rooms.pauses
        return max(pauses.get(bucket, 0), pauses.get(Bucket(bucket.name, ""), 0)) if pauses else 0

    def kept_for(self, lane: Lane, bucket: Bucket) -> dict[Lane, int]:
        """Return the lasting reservations that count against this lane. Less urgent ones do not."""
        lasting = self._lasting.get(bucket, Counter())
        return {other: jobs for other, jobs in lasting.items() if other.priority <= lane.priority}

    def wait(self, lane: Lane, bucket: Bucket) -> float:
        """Return 0 if another job fits, else the seconds until one does: infinity for a permit."""
        if paused := self.paused_for(bucket):
            return paused
        room = self.room_of(bucket)
        wanted = self._spent.get(bucket, 0) + self._lapsed.get((lane, bucket), 0) + 1
        if self._lasting:
            wanted += sum(self.kept_for(lane, bucket).values())
        if room.permits is not None and room.permits < wanted:
            return math.inf
        if room.tokens is None or room.tokens >= wanted:
            return 0
        assert room.per_second
        assert room.most_tokens
        # At a high rate, wait until a few tokens have gathered, but not until the bucket overflows.
        gathering = min((room.most_tokens - 1) / 2 / room.per_second, _LONGEST_GATHERING)
        return max((wanted - room.tokens) / room.per_second, gathering)

    def exhausted(self, lane: Lane, buckets: Iterable[Bucket]) -> list[Bucket]:
        return [bucket for bucket in buckets if self.wait(lane, bucket)]

    def spend(self, buckets: Iterable[Bucket]) -> None:
        for bucket in buckets:
            self._spent[bucket] += 1
