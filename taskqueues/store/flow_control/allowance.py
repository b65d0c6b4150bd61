"""A snapshot of the free capacity, or *room*, in every limit.

Relays use it to decide which jobs to publish, and `explain` uses it to say why a job waits.

A job that has been published but not yet claimed is *under way*. It holds no permit yet, but is
counted as if it had started, so that relays do not publish more jobs than the limit allows:

- For the first few seconds it counts against all lanes. This is its *reservation*.
- Then the reservation lapses, and the job counts only against its own lane. Otherwise a queue whose
  workers are busy or gone could tie up a limit that other queues share.
- If the limit is full by the time that a worker gets the job, the claim is *refused*, and the job
  is published again when its turn comes. Its second reservation is *lasting*: it holds until the
  job starts, as long as a live worker serves its queue.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from taskqueues.model.records import Lane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, Flow, FlowIn

_LONGEST_TOKEN_WAIT = 0.02


class UnderWay(NamedTuple):
    """A count of the jobs of one flow that are published but not claimed."""

    queue: str
    priority: int
    flow: str
    jobs: int
    # True if they were published within the last `RESERVED_SECONDS`.
    is_fresh: bool
    refused: bool


class BucketRoom(NamedTuple):
    """The permits and the rate tokens that a bucket has left, followed by the terms of its limit.

    `permits` is None if the limit has no concurrency, and `tokens` is None if it has no rate.
    """

    permits: int | None = None
    tokens: float | None = None
    concurrency: int | None = None
    per_second: float | None = None
    most_tokens: float | None = None


class Rooms(NamedTuple):
    # The buckets that are in use: a job holds a permit, or the tokens have not yet refilled.
    drawn: Mapping[Bucket, BucketRoom]
    # Every other bucket has all of its capacity free. This has the capacity of the buckets for
    # which an operator has set an override, by limit name and then by key.
    overridden: Mapping[str, Mapping[str, BucketRoom]]
    # The capacity of any other unused bucket, by limit name.
    full: Mapping[str, BucketRoom]
    # For each paused bucket, the seconds until its pause ends. The key '' means the whole limit.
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
        """`served` names the queues that have a live worker, among those with refused jobs."""
        self._rooms = rooms
        self._spent: Counter[Bucket] = Counter()
        # How many of the jobs that are counted against a bucket are only waking, and need no token.
        self._waking: Counter[Bucket] = Counter()
        self._lapsed: Counter[tuple[Lane, Bucket]] = Counter()
        self._lasting: dict[Bucket, Counter[Lane]] = defaultdict(Counter)
        self.flows_under_way: set[FlowIn] = set()
        for each in under_way:
            lane = Lane(each.queue, each.priority)
            self.flows_under_way.add(FlowIn(lane, each.flow))
            for bucket in (flow := flows.read(each.flow)).buckets:
                if flow.is_waking:
                    self._waking[bucket] += each.jobs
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
        """Count, by lane, the lasting reservations in the bucket that `lane` must respect.

        A lane ignores the reservations of lanes that have a less urgent priority.
        """
        lasting = self._lasting.get(bucket, Counter())
        return {other: jobs for other, jobs in lasting.items() if other.priority <= lane.priority}

    def wait(self, lane: Lane, bucket: Bucket, is_waking: bool = False) -> float:
        """Return the seconds until the bucket has room for one more of the lane's jobs.

        That is 0 if it has room now. It is infinity if a permit is missing, because nobody knows
        when a running job will end.
        """
        if paused := self.paused_for(bucket):
            return paused
        room = self.room_of(bucket)
        wanted = self._spent.get(bucket, 0) + self._lapsed.get((lane, bucket), 0) + 1
        if self._lasting:
            wanted += sum(self.kept_for(lane, bucket).values())
        if room.permits is not None and room.permits < wanted:
            return math.inf
        wanted = max(wanted - self._waking.get(bucket, 0), 1)
        if is_waking or room.tokens is None or room.tokens >= wanted:
            return 0
        assert room.per_second
        assert room.most_tokens
        # At a high rate, let a few tokens accumulate, so that the relay does not wake up for each
        # one. But do not wait until the bucket is full, since further tokens would be wasted.
        to_accumulate = min((room.most_tokens - 1) / 2 / room.per_second, _LONGEST_TOKEN_WAIT)
        return max((wanted - room.tokens) / room.per_second, to_accumulate)

    def exhausted(self, lane: Lane, flow: Flow) -> list[Bucket]:
        return [bucket for bucket in flow.buckets if self.wait(lane, bucket, flow.is_waking)]

    def spend(self, buckets: Iterable[Bucket], is_waking: bool = False) -> None:
        """Count one more job against these buckets, in this snapshot only."""
        for bucket in buckets:
            self._spent[bucket] += 1
            if is_waking:
                self._waking[bucket] += 1
