"""A worker's resources: what is free, and so which of its queues it may fetch from.

All jobs of a queue hold the same amounts. What is in use is never counted up and down, but read
from the requests that the worker has, so nothing leaks however a run ends.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from taskqueues.model.resources import ONE, Amounts, Inventory, whole_units
from taskqueues.worker.bot import units

# Once a queue's jobs have not fitted for this long, others may no longer take what they lack.
_STARVED_SECONDS = 1


class Holding(NamedTuple):
    amounts: Amounts
    devices: dict[str, list[str]]
    locks: list[str]


NOTHING = Holding({}, {}, [])


class _Starved(NamedTuple):
    priority: int
    since: float
    queue: str


class Stock:
    def __init__(
        self, inventory: Inventory, owner: object, holdings: Callable[[], Iterable[Holding]]
    ) -> None:
        """`owner` tells this worker's units from others' of the same name on the host."""
        self._inventory = inventory
        self._holdings = holdings
        self._locks = {
            (name, unit): units.lock_path(owner, name, unit)
            for name, names in inventory.units.items()
            for unit in names
        }
        self._wants: dict[str, Amounts] = {}
        self._priorities: Mapping[str, int] = {}
        self._starved: dict[str, _Starved] = {}

    def follow(self, wants: Mapping[str, Amounts], priorities: Mapping[str, int]) -> None:
        """Learn what each queue's jobs hold, and the priority of those that have messages."""
        self._wants = {queue: self._in_whole_units(each) for queue, each in wants.items()}
        self._priorities, free, now = priorities, self._free()[0], time.monotonic()
        before = self._starved.copy()
        self._starved = {
            queue: _Starved(priority, before[queue].since if queue in before else now, queue)
            for queue, priority in priorities.items()
            if queue in before or not _fits(self._wants[queue], free)
        }

    def open_among(self, queues: list[str]) -> list[str]:
        """Return the queues whose next job could start at once, and would starve no other."""
        wants = self._wants
        if not wants:
            return queues
        free, due = self._free()[0], time.monotonic() - _STARVED_SECONDS
        first = min(
            (each for each in self._starved.copy().values() if each.since <= due), default=None
        )
        spare = free - Counter(wants.get(first.queue, {})) if first else free

        def may_take(queue: str) -> Counter[str]:
            if not first or queue == first.queue:
                return free
            return free if self._priorities.get(queue, first.priority) < first.priority else spare

        return [queue for queue in queues if _fits(wants.get(queue, {}), may_take(queue))]

    def take(self, queue: str) -> Holding | None:
        """Return None if too little is free. It counts once `holdings` returns it."""
        if not (wanted := self._wants.get(queue)):
            return NOTHING
        free, free_units = self._free()
        if not _fits(wanted, free):
            return None
        self._starved.pop(queue, None)
        devices = {
            name: free_units[name][: amount // ONE]
            for name, amount in wanted.items()
            if name in free_units
        }
        locks = [self._locks[name, unit] for name, taken in devices.items() for unit in taken]
        return Holding(wanted, devices, locks)

    def _free(self) -> tuple[Counter[str], dict[str, list[str]]]:
        free, taken = Counter(self._inventory.totals), set[str]()
        for holding in self._holdings():
            free.subtract(holding.amounts)
            taken.update(holding.locks)
        free_units: dict[str, list[str]] = {name: [] for name in self._inventory.units}
        for (name, unit), lock in self._locks.items():
            if lock not in taken and not units.is_held(lock):
                free_units[name].append(unit)
        for name, listed in free_units.items():
            free[name] = len(listed) * ONE
        return free, free_units

    def _in_whole_units(self, amounts: Amounts) -> Amounts:
        named = self._inventory.units
        return {k: whole_units(v) * ONE if k in named else v for k, v in amounts.items()}


def _fits(wanted: Amounts, free: Counter[str]) -> bool:
    return all(free[name] >= amount for name, amount in wanted.items())
