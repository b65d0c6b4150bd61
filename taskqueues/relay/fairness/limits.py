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
from taskqueues.relay.fairness.fronts import Front
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import Bucket

# Who takes turns at the limits: a share, with the names of its jobs' limits.
_Party = tuple[str, tuple[str, ...]]


@dataclass
class Allotment:
    # For each lane: what each of its shares offers, and how many jobs the limits allow of that.
    offers: dict[Lane, dict[Front, float]] = field(default_factory=lambda: defaultdict(dict))
    blocked: dict[Lane, list[Front]] = field(default_factory=lambda: defaultdict(list))
    # Seconds until a rate or a pause has room for a job that it holds back.
    wait: float = math.inf


class LimitSharing:
    """Limits that tasks have together share one clock."""

    def __init__(self) -> None:
        self._clocks: dict[str, tuple[int, FairClock]] = {}
        self._numbers = itertools.count()

    def grant(
        self, lines: Iterable[Iterator[Front]], most: Mapping[Lane, int], allowance: Allowance
    ) -> Allotment:
        """Each line is one share's fronts in one lane, oldest first. It offers the first that may
        go.

        Limited jobs get their room by priority, then by their share's turn, and then by age. No
        lane is granted more than its `most`.
        """
        granted, left, waiting = Allotment(), Counter(most), set[_Party]()
        queue: list[tuple[int, float, tuple[float, int], Front, Iterator[Front]]] = []

        def offer_next(line: Iterator[Front]) -> None:
            if (front := next(line, None)) is None:
                return
            if front.buckets:
                waiting.add(party := _party_of(front.head.flow))
                turn = self._clock_of(party).turn_of(party)
                heapq.heappush(queue, (front.head.priority, turn, front.age, front, line))
            else:
                granted.offers[front.head.lane][front] = math.inf

        for line in lines:
            offer_next(line)
        while queue:
            priority, turn, age, front, line = heapq.heappop(queue)
            lane = front.head.lane
            offers = granted.offers[lane]
            if left[lane] <= 0:
                continue
            waits = {bucket: allowance.wait(lane, bucket) for bucket in front.buckets}
            if wait := max(waits.values()):
                granted.wait = min(granted.wait, wait)
                if front not in offers:
                    _keep_room(front, waits, allowance)
                    granted.blocked[lane].append(front)
                    offer_next(line)
                continue
            allowance.spend(front.buckets)
            offers[front], left[lane] = offers.get(front, 0) + 1, left[lane] - 1
            party = _party_of(front.head.flow)
            turn = self._clock_of(party).turn_after(party, turn)
            heapq.heappush(queue, (priority, turn, age, front, line))
        for clock in {clock for _, clock in self._clocks.values()}:
            clock.forget_all_but(waiting)
        return granted

    def charge(self, jobs: Sequence[Taken]) -> None:
        served = []
        for job in jobs:
            if (party := _party_of(job.flow))[1]:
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


def _keep_room(front: Front, waits: Mapping[Bucket, float], allowance: Allowance) -> None:
    """A job with several limits could wait for ever while other jobs use each of them in turn.

    So once each has had room for it at some time, it keeps the room that it finds from the jobs
    after it. It keeps a rate's only when it lacks no permit, since a permit can take hours.
    """
    if any(map(allowance.paused_for, waits)):
        front.had_room.clear()
    free = [bucket for bucket, wait in waits.items() if not wait]
    front.had_room.update(free)
    if len(front.had_room) == len(waits):
        has_permits = math.inf not in waits.values()
        allowance.spend(b for b in free if has_permits or not allowance.room_of(b).per_second)


@lru_cache(maxsize=2**16)
def _party_of(flow: str) -> _Party:
    parts = flows.read(flow)
    return parts.share, tuple(bucket.name for bucket in parts.buckets)
