"""Whose turn it is in a lane: start-time fair queueing over the shares. This is pure."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from taskqueues.model.records import Lane, Taken
from taskqueues.store.dispatch.lanes import Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import Head


class _Place(NamedTuple):
    """A flow's place in the line. The least goes first."""

    turn: float
    tie: float
    picked: int
    age: tuple[float, int]
    head: Head


class _Clock:
    """Each job moves its share's next turn on by one over its weight. No turn lies in the past, so
    a share that was idle or blocked has saved nothing up.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self.turns: dict[str, float] = {}

    def turn_of(self, share: str) -> float:
        return max(self.turns.get(share, 0), self.now)

    def charge(self, jobs: Iterable[Taken]) -> dict[str, float]:
        """Return the turn that each job took, by its id."""
        taken = {}
        for job in jobs:
            share = flows.read(job.flow).share
            taken[job.id] = self.turn_of(share)
            self.turns[share] = taken[job.id] + 1 / job.weight
        self.now = max(taken.values(), default=self.now)
        return taken


class Turns:
    def __init__(self) -> None:
        self._clock = _Clock()
        # Other jobs move the lane's clock on while shares wait for a limit, which makes those all
        # equal. A clock for each set of limits then decides among them.
        self._tie_breakers: dict[Hashable, _Clock] = defaultdict(_Clock)
        self._weights: dict[str, float] = {}
        # After `pick`: the seconds until a rate has room for a flow that it held back.
        self.wait = math.inf

    def pick(self, heads: Iterable[Head], room: Room, allowance: Allowance) -> Counter[Head]:
        """Deal a lane's room out to due flows. It is not known how many jobs each has."""
        lane, picks, self.wait = room.lane, Counter[Head](), math.inf
        line = self._line_up([head for head in heads if self._fits(lane, head, allowance)])
        turns: dict[str, float] = {}
        jobs, messages, size = room.jobs, room.messages - 1e-6, room.bytes
        while line and min(jobs, messages, size) > 0:
            place = heapq.heappop(line)
            head = place.head
            share, buckets, _ = flows.read(head.flow)
            if place.turn < turns.get(
                share, place.turn
            ):  # another flow of its share has had that turn
                heapq.heappush(line, place._replace(turn=turns[share]))
            elif self._fits(lane, head, allowance):
                allowance.spend(buckets)
                picks[head] += 1
                jobs, messages, size = jobs - 1, messages - 1 / head.batch_size, size - head.bytes
                turns[share] = place.turn + 1 / self._weights.get(share, 1)
                heapq.heappush(line, place._replace(turn=turns[share], tie=0, picked=picks[head]))
        return picks

    def charge(self, jobs: Sequence[Taken]) -> list[Taken]:
        """Count the jobs that were taken, and return them in the order of their turns."""
        by_limits = defaultdict(list)
        for job in jobs:
            self._weights[flows.read(job.flow).share] = job.weight
            by_limits[_limits_of(job.flow)].append(job)
        for limits, theirs in by_limits.items():
            if limits:
                self._tie_breakers[limits].charge(theirs)
        turns = self._clock.charge(jobs)
        return sorted(jobs, key=lambda job: turns[job.id])

    def keep_only(self, shares: Collection[str]) -> None:
        """Forget the shares that have no job waiting."""
        self._weights = {k: v for k, v in self._weights.items() if k in shares}
        for clock in (self._clock, *self._tie_breakers.values()):
            clock.turns = {k: v for k, v in clock.turns.items() if v > clock.now and k in shares}

    def _fits(self, lane: Lane, head: Head, allowance: Allowance) -> bool:
        for bucket in flows.read(head.flow).buckets:
            if wait := allowance.wait(lane, bucket):
                self.wait = min(self.wait, wait)
                return False
        return True

    def _line_up(self, heads: list[Head]) -> list[_Place]:
        by_limits = defaultdict(list)
        for head in heads:
            by_limits[_limits_of(head.flow)].append((flows.read(head.flow).share, head))
        line = []
        for limits, theirs in by_limits.items():
            ties = [self._tie_breakers[limits].turn_of(share) for share, _ in theirs]
            first = min(ties)
            line += [
                _Place(self._clock.turn_of(share), tie - first, 0, _age(head), head)
                for tie, (share, head) in zip(ties, theirs, strict=True)
            ]
        heapq.heapify(line)
        return line


def _age(head: Head) -> tuple[float, int]:
    return head.due_at, head.generation


def _limits_of(flow: str) -> tuple[str, ...]:
    buckets = flows.read(flow).buckets
    return tuple(bucket.name for bucket in buckets) if buckets else ()
