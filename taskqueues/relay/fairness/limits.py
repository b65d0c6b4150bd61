"""Dividing the room in the limits among the lanes and shares that want it.

Jobs of several lanes can have the same limit, so this looks at all lanes together. The package's
docstring defines the terms.
"""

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

# A party is what takes turns at the limits: a share, and the names of the limits that its jobs
# have.
_Party = tuple[str, tuple[str, ...]]


@dataclass
class Allotment:
    # For each lane: the job that each share offers, and how many jobs of its flow the limits allow.
    # That number is infinite for a flow without limits.
    offers: dict[Lane, dict[NextJob, float]] = field(default_factory=lambda: defaultdict(dict))
    # For each lane, the jobs that a limit holds back.
    blocked: dict[Lane, list[NextJob]] = field(default_factory=lambda: defaultdict(list))
    # Seconds until a rate limit or a limit's pause lets one of the waiting jobs start.
    wait: float = math.inf


class LimitSharing:
    """Keeps a fair clock for each limit. Limits that some task has together use the same clock."""

    def __init__(self) -> None:
        # By the limit's name. The number says which of two clocks is older.
        self._clocks: dict[str, tuple[int, FairClock]] = {}
        self._numbers = itertools.count()

    def grant(
        self, lines: Iterable[Iterator[NextJob]], most: Mapping[Lane, int], allowance: Allowance
    ) -> Allotment:
        """Decide how many jobs of each flow the limits allow, and deduct them from `allowance`.

        Each of `lines` belongs to one share in one lane, and has the first jobs of its flows,
        oldest first. The share offers the first of those that no limit blocks.

        Room is handed out one job at a time: by priority, then by the share's turn, and then by
        age. No lane gets more jobs than `most` says.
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
            waits = {x: allowance.wait(lane, x, next_job.is_waking) for x in next_job.buckets}
            if wait := max(waits.values()):
                granted.wait = min(granted.wait, wait)
                if next_job not in offers:
                    _reserve_room(next_job, waits, allowance)
                    granted.blocked[lane].append(next_job)
                    offer_next(line)
                continue
            allowance.spend(next_job.buckets, next_job.is_waking)
            offers[next_job], left[lane] = offers.get(next_job, 0) + 1, left[lane] - 1
            party = _party_of(next_job.head.flow)
            turn = self._clock_of(party).turn_after(party, turn)
            heapq.heappush(heap, (priority, turn, age, next_job, line))
        for clock in {clock for _, clock in self._clocks.values()}:
            clock.forget_all_but(waiting)
        return granted

    def charge(self, jobs: Sequence[Taken]) -> None:
        """Move on the turns of the parties whose jobs have been taken."""
        served = []
        for job in jobs:
            _, limit_names = party = _party_of(job.flow)
            if limit_names:
                clock = self._clock_of(party)
                served.append((clock, clock.charge(party, 1 / job.weight)))
        for clock, turn in served:
            clock.serve(turn)

    def _clock_of(self, party: _Party) -> FairClock:
        """Return the oldest clock of any of the party's limits, and make all of them use it."""
        _, names = party
        known = [self._clocks[name] for name in names if name in self._clocks]
        oldest = min(known) if known else (next(self._numbers), FairClock())
        for name in names:
            self._clocks[name] = oldest
        return oldest[1]


def _reserve_room(next_job: NextJob, waits: Mapping[Bucket, float], allowance: Allowance) -> None:
    """Let a blocked job reserve room in those of its limits that are not blocking it.

    If a job needs limits A and B and only A has room, it reserves its place in A while it waits for
    B. Otherwise jobs that need only A or only B could overtake it for ever.

    So that little room goes unused, a job reserves only after each of its limits has had room for
    it at some time, and not while one of them is paused. Nor does it reserve a rate limit's token
    while it waits for a concurrency limit, since that wait can take hours.
    """
    if any(map(allowance.paused_for, waits)):
        next_job.had_room.clear()
    free = [bucket for bucket, wait in waits.items() if not wait]
    next_job.had_room.update(free)
    if len(next_job.had_room) == len(waits):
        has_permits = math.inf not in waits.values()
        wanted = (b for b in free if has_permits or not allowance.room_of(b).per_second)
        allowance.spend(wanted, next_job.is_waking)


@lru_cache(maxsize=2**16)
def _party_of(flow: str) -> _Party:
    parts = flows.read(flow)
    return parts.share, tuple(bucket.name for bucket in parts.buckets)
