"""Which lists a worker's next fetch from Redis names, and in which order."""

from bisect import bisect_right
from collections.abc import Collection, Sequence

from taskqueues.model.records import PRIORITIES, Lane
from taskqueues.worker.bot.resources import Stock
from taskqueues.worker.rotation import Rotation


class Fetching:
    def __init__(self, stock: Stock, steps: Sequence[int], *, rotates: bool = True) -> None:
        """Redis has a list for each queue and step of priority. `steps` are their first values."""
        self._stock = stock
        self._steps = steps
        self._lasts = [step - 1 for step in steps[1:]] + [PRIORITIES[-1]]
        self._rotations = [Rotation() for _ in steps] if rotates else []

    def plan(self, queues: Collection[str]) -> list[list[str]]:
        """Return the queues to ask for each step, the most urgent step first."""
        firsts = self._stock.first_shares
        orders = [each.order(queues, firsts) for each in self._rotations]
        orders = orders or [list(queues)] * len(self._steps)
        if not self._stock.is_needed:
            return orders
        lanes = [
            Lane(q, last) for last, order in zip(self._lasts, orders, strict=True) for q in order
        ]
        opened = self._stock.open_among(lanes)
        return [[lane.queue for lane in opened if lane.priority == last] for last in self._lasts]

    def note(self, lane: Lane, share: str, weight: float) -> None:
        """A message has come."""
        if self._rotations:
            step = max(bisect_right(self._steps, lane.priority) - 1, 0)
            self._rotations[step].charge(lane.queue, share, 1 / weight)
