"""Which lists a worker's next fetch from Redis names, and in which order."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import PRIORITIES, Lane
from taskqueues.worker.bot.resources import FreeResources

_MOST_SHARES = 256
# A queue that is asked for one share's sake can give another's job. That one pays only this part of
# its step. If it paid it all, nothing would be left for its jobs in other queues.
_OUT_OF_TURN_COST = 0.5


class Fetching:
    def __init__(
        self, resources: FreeResources, steps: Sequence[int], *, rotates: bool = True
    ) -> None:
        """Redis has a list for each queue and step of priority. `steps` are their first values."""
        self._resources = resources
        self._steps = steps
        self._last_priorities = [step - 1 for step in steps[1:]] + [PRIORITIES[-1]]
        self._rotations = [Rotation() for _ in steps] if rotates else []

    def plan(self, queues: Collection[str]) -> list[list[str]]:
        """Return the queues to ask for each step, the most urgent step first."""
        first_shares = self._resources.first_shares
        orders = [each.order(queues, first_shares) for each in self._rotations]
        orders = orders or [list(queues)] * len(self._steps)
        if not self._resources.is_needed:
            return orders
        lanes = [
            Lane(q, last)
            for last, order in zip(self._last_priorities, orders, strict=True)
            for q in order
        ]
        fetchable = self._resources.open_among(lanes)
        return [
            [lane.queue for lane in fetchable if lane.priority == last]
            for last in self._last_priorities
        ]

    def note(self, lane: Lane, share: str, weight: float) -> None:
        """A message has come."""
        if self._rotations:
            step = max(bisect_right(self._steps, lane.priority) - 1, 0)
            self._rotations[step].charge(lane.queue, share, 1 / weight)


@dataclass
class _QueueHistory:
    served_at: int
    messages: int = 0
    # The shares that it has given lately, each with the value of `messages` then, the oldest first.
    shares: dict[str, int] = field(default_factory=dict)

    def note(self, share: str) -> None:
        self.messages += 1
        self.shares.pop(share, None)
        self.shares[share] = self.messages
        oldest, seen_at = next(iter(self.shares.items()))
        if self.messages - seen_at > 2 * min(len(self.shares), _MOST_SHARES / 2) + 2:
            del self.shares[oldest]


# MERGED: The order in which a worker asks its queues for a message, at one step of priority.
#
# Queues take turns. Those whose jobs have fair shares take one turn together, and it goes to the
# queue of the share that this worker has served least. So a tenant gains nothing by spreading its
# jobs over many queues, as it does when it asks for many amounts of a resource.
class Rotation:
    def __init__(self) -> None:
        self._count = self._shared_served_at = 0
        self._queues: dict[str, _QueueHistory] = {}
        self._first_shares: Mapping[str, str] = {}
        self._clock = FairClock()
        self._order: list[str] | None = None

    def order(self, names: Collection[str], first_shares: Mapping[str, str]) -> list[str]:
        """`firsts` has the share of some queues' first jobs, as of the bot's last poll.

        A queue that is new goes to the back, and one that is not named is forgotten.
        """
        if self._queues.keys() != set(names) or first_shares is not self._first_shares:
            self._order, self._first_shares = None, first_shares
            self._queues = {name: self._queues.get(name) or self._new_queue() for name in names}
        if self._order is None:
            self._order = sorted(names, key=self._sort_key)
        return self._order

    def charge(self, name: str, share: str, step: float) -> None:
        """Note that a message has come from that queue. `step` is one over its weight."""
        if (queue := self._queues.get(name)) is None or len(self._queues) == 1:
            return
        self._count, self._order = self._count + 1, None
        queue.served_at = self._count
        asked_at = self._turn_of(name)
        queue.note(share)
        if any(queue.shares):
            self._shared_served_at = self._count
            turn = self._clock.turn_of(share)
            asked_at = turn if asked_at is None else min(turn, asked_at)
            self._clock.serve(asked_at)
            self._clock.charge(share, step * (_OUT_OF_TURN_COST if turn > asked_at else 1))
            self._clock.forget_all_but(queue.shares)

    def _new_queue(self) -> _QueueHistory:
        self._count += 1
        return _QueueHistory(self._count)

    def _turn_of(self, name: str) -> float | None:
        """Return the earliest turn among the queue's shares, or None if it has none."""
        shares = self._queues[name].shares or (self._first_shares.get(name, ""),)
        return min(map(self._clock.turn_of, shares)) if any(shares) else None

    def _sort_key(self, name: str) -> tuple[int, float, int]:
        served_at, turn = self._queues[name].served_at, self._turn_of(name)
        return (served_at, 0, 0) if turn is None else (self._shared_served_at, turn, served_at)
