"""Sharing the room in the limits among the lanes and shares that want it."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import Lane, Taken
from taskqueues.relay.fairness.next_jobs import NextJob
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import Bucket

# Who takes turns at the limits: a share, with the names of its jobs' limits.
_Party = tuple[str, tuple[str, ...]]


@dataclass
class Allotment:
    # For each lane: what each of its shares offers, and how many jobs the limits allow of that.
    offers: dict[Lane, dict[NextJob, float]] = field(default_factory=lambda: defaultdict(dict))
    blocked: dict[Lane, list[NextJob]] = field(default_factory=lambda: defaultdict(list))
    # Seconds until a rate or a pause has room for a job that it holds back.
    wait: float = math.inf


class LimitSharing:
    """Limits that tasks have together share one clock."""

    def __init__(self) -> None:
        self._clocks: dict[str, tuple[int, FairClock]] = {}
        self._numbers = itertools.count()

    def grant(
        self, lines: Iterable[Iterator[NextJob]], most: Mapping[Lane, int], allowance: Allowance
    ) -> Allotment:
        """Each line is one share's fronts in one lane, oldest first. It offers the first that may
        go.

        Limited jobs get their room by priority, then by their share's turn, and then by age. No
        lane is granted more than its `most`.
        """
        granted, left, waiting = Allotment(), Counter(most), set[_Party]()
        heap: list[tuple[int, float, tuple[float, int], NextJob, Iterator[NextJob]]] = []

        def offer_next(line: Iterator[NextJob]) -> None:
            if (next_job := next(line, None)) is None:
                return
            if next_job.buckets:
                waiting.add(party := _party_of(next_job.head.flow))
                turn = self._clock_of(party).turn_of(party)
                heapq.heappush(heap, (next_job.head.priority, turn, next_job.age, next_job, line))
            else:
                granted.offers[next_job.head.lane][next_job] = math.inf

        for line in lines:
            offer_next(line)
        while heap:
            priority, turn, age, next_job, line = heapq.heappop(heap)
            lane = next_job.head.lane
            offers = granted.offers[lane]
            if left[lane] <= 0:
                continue
            waits = {bucket: allowance.wait(lane, bucket) for bucket in next_job.buckets}
            if wait := max(waits.values()):
                granted.wait = min(granted.wait, wait)
                if next_job not in offers:
                    _reserve_room(next_job, waits, allowance)
                    granted.blocked[lane].append(next_job)
                    offer_next(line)
                continue
            allowance.spend(next_job.buckets)
            offers[next_job], left[lane] = offers.get(next_job, 0) + 1, left[lane] - 1
            party = _party_of(next_job.head.flow)
            turn = self._clock_of(party).turn_after(party, turn)
            heapq.heappush(heap, (priority, turn, age, next_job, line))
        for clock in {clock for _, clock in self._clocks.values()}:
            clock.forget_all_but(waiting)
        return granted

    def charge(self, jobs: Sequence[Taken]) -> None:
        served = []
        for job in jobs:
            _, limit_names = party = _party_of(job.flow)
            if limit_names:
                clock = self._clock_of(party)
                served.append((clock, clock.charge(party, 1 / job.weight)))
        for clock, turn in served:
            clock.serve(turn)

    def _clock_of(self, party: _Party) -> FairClock:
        _, names = party
        known = [self._clocks[name] for name in names if name in self._clocks]
        oldest = min(known) if known else (next(self._numbers), FairClock())
        for name in names:
            self._clocks[name] = oldest
        return oldest[1]


def _reserve_room(next_job: NextJob, waits: Mapping[Bucket, float], allowance: Allowance) -> None:
    """A job with several limits could wait for ever while other jobs use each of them in turn.

    So once each has had room for it at some time, it keeps the room that it finds from the jobs
    after it. It keeps a rate's only when it lacks no permit, since a permit can take hours.
    """
    if any(map(allowance.paused_for, waits)):
        next_job.had_room.clear()
    free = [bucket for bucket, wait in waits.items() if not wait]
    next_job.had_room.update(free)
    if len(next_job.had_room) == len(waits):
        has_permits = math.inf not in waits.values()
        allowance.spend(b for b in free if has_permits or not allowance.room_of(b).per_second)


@lru_cache(maxsize=2**16)
def _party_of(flow: str) -> _Party:
    parts = flows.read(flow)
    return parts.share, tuple(bucket.name for bucket in parts.buckets)
