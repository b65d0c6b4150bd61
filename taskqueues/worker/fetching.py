"""Choosing the queues that a worker's next fetch names, and their order.

A *fetch* is one BRPOP, which returns a message from the first of its lists that has one. So the
order decides which queue is served next. Redis has a list for each queue and *priority step*, which
is a range of priorities, and the more urgent steps always come first. Within a step, `Rotation`
orders the queues. `FetchPlanner` then leaves out those whose jobs do not fit into the free
resources.

A *share* is the jobs that have one value of their `fair_by` tag, such as one tenant's jobs. Its
*turn* is its virtual time in fair queueing (`model/fair_clock.py`): the earliest turn goes next.
"""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from taskqueues.model.fair_clock import FairClock
from taskqueues.model.records import PRIORITIES, Lane
from taskqueues.worker.bot.resources import FreeResources

# About how many shares are remembered for each queue.
_MOST_SHARES = 256
# A queue may be put first because it is tenant A's turn, and then deliver a job of tenant B. B is
# charged only this fraction of the usual cost for that job. At the full cost, such jobs would use
# up all of B's turns, and its jobs in other queues would never be fetched.
_OUT_OF_TURN_COST = 0.5


class FetchPlanner:
    def __init__(
        self, resources: FreeResources, steps: Sequence[int], *, rotates: bool = True
    ) -> None:
        """`steps` has the first priority of each step, such as (0, 3, 6, 9).

        With `rotates=False`, the queues stay in the order in which `plan` is given them.
        """
        self._resources = resources
        self._steps = steps
        self._last_priorities = [step - 1 for step in steps[1:]] + [PRIORITIES[-1]]
        self._rotations = [Rotation() for _ in steps] if rotates else []

    def plan(self, queues: Collection[str]) -> list[list[str]]:
        """Return the ordered queues to fetch from for each step, the most urgent step first."""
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
        fetchable = self._resources.fetchable(lanes)
        return [
            [lane.queue for lane in fetchable if lane.priority == last]
            for last in self._last_priorities
        ]

    def note(self, lane: Lane, share: str, weight: float) -> None:
        """Record that a message has been fetched from this queue and priority."""
        if self._rotations:
            step = max(bisect_right(self._steps, lane.priority) - 1, 0)
            self._rotations[step].charge(lane.queue, share, 1 / weight)


@dataclass
class _QueueHistory:
    # The value of `Rotation._count` when the queue last delivered a message.
    served_at: int
    messages: int = 0
    # The shares of its recent messages, each with the value of `messages` when it was last seen.
    # The least recently seen comes first.
    shares: dict[str, int] = field(default_factory=dict)

    def note(self, share: str) -> None:
        """Record a message's share, and forget a share that has missed about two rounds."""
        self.messages += 1
        self.shares.pop(share, None)
        self.shares[share] = self.messages
        oldest, seen_at = next(iter(self.shares.items()))
        if self.messages - seen_at > 2 * min(len(self.shares), _MOST_SHARES / 2) + 2:
            del self.shares[oldest]


class Rotation:
    """The order in which a worker tries its queues, within one priority step.

    Queues are served round-robin. But all the queues whose jobs have fair shares count as one
    member of that round, and among them the queue of the share with the earliest turn comes first.
    So a tenant gains nothing by spreading its jobs over many queues. That happens easily, since
    each different amount of a resource has its own queue.
    """

    def __init__(self) -> None:
        # `_count` is a logical clock. `_shared_served_at` is its value when any queue with shares
        # last delivered a message.
        self._count = self._shared_served_at = 0
        self._queues: dict[str, _QueueHistory] = {}
        self._first_shares: Mapping[str, str] = {}
        self._clock = FairClock()
        self._order: list[str] | None = None

    def order(self, names: Collection[str], first_shares: Mapping[str, str]) -> list[str]:
        """Return the queues in the order in which to try them.

        `first_shares` has the share of each busy queue's first job at the bot's last poll. It is
        used for a queue that has delivered no message yet. A new queue goes to the back, and the
        history of a queue that is not in `names` is dropped.
        """
        if self._queues.keys() != set(names) or first_shares is not self._first_shares:
            self._order, self._first_shares = None, first_shares
            self._queues = {name: self._queues.get(name) or self._new_queue() for name in names}
        if self._order is None:
            self._order = sorted(names, key=self._sort_key)
        return self._order

    def charge(self, name: str, share: str, step: float, *, is_first: bool = True) -> None:
        """Record that the queue has delivered a message of `share`. `step` is 1 / its weight.

        Of several messages that were taken at once, only the first moves the clock. Otherwise the
        shares in other queues would lose their credit for the time that they had to wait.
        """
        if (queue := self._queues.get(name)) is None or len(self._queues) == 1:
            return
        self._count, self._order = self._count + 1, None
        queue.served_at = self._count
        # The turn that gave the queue its place in the order, which may be another share's.
        asked_at = self._turn_of(name)
        queue.note(share)
        if any(queue.shares):
            self._shared_served_at = self._count
            turn = self._clock.turn_of(share)
            asked_at = turn if asked_at is None else min(turn, asked_at)
            if is_first:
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
