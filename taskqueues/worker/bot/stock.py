"""A worker's resources: what is free, and so which of its queues it may fetch from.

All jobs of a queue hold the same amounts. What is in use is never counted up and down, but read
from the requests that the worker has, so nothing leaks however a run ends.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from taskqueues.model.detours import is_detour, queue_behind
from taskqueues.model.records import BusyQueue, Lane
from taskqueues.model.resources import ONE, Amounts, Inventory, whole_units
from taskqueues.worker.bot import units


class Holding(NamedTuple):
    amounts: Amounts
    devices: dict[str, list[str]]
    locks: list[str]


NOTHING = Holding({}, {}, [])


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
        self._busy: Mapping[str, int] = {}
        self.first_shares: Mapping[str, str] = {}
        # The first queue for whose jobs resources are being kept free.
        self.kept_for: str | None = None

    def follow(self, wants: Mapping[str, Amounts], busy: Sequence[BusyQueue]) -> None:
        """Learn what each queue's jobs hold, and which queues have messages."""
        self._wants = {queue: self._in_whole_units(each) for queue, each in wants.items()}
        self._busy = {each.queue: each.priority for each in busy}
        self.first_shares = {each.queue: each.share for each in busy}

    @property
    def is_needed(self) -> bool:
        return bool(self._wants)

    def open_among(self, in_turn: Iterable[Lane]) -> list[Lane]:
        """Return the lanes whose next job could start now. Each has the last priority of its step.

        A waiting job that does not fit keeps what it needs from the lanes whose turn comes after
        its own. Otherwise smaller jobs could pass it for ever.
        """
        free, kept, opened, kept_for = self._free()[0], Amounts(), [], None
        for lane in in_turn:
            wanted = self._wants.get(queue_behind(lane.queue), {})
            if all(free[name] - kept.get(name, 0) >= amount for name, amount in wanted.items()):
                opened.append(lane)
            elif not _fits(wanted, free) and self._has_messages(lane):
                kept |= {name: max(each, kept.get(name, 0)) for name, each in wanted.items()}
                kept_for = kept_for or queue_behind(lane.queue)
        self.kept_for = kept_for
        return opened

    def take(self, queue: str) -> Holding | None:
        """Return None if too little is free. It counts once `holdings` returns it."""
        if not (wanted := self._wants.get(queue)):
            return NOTHING
        free, free_units = self._free()
        if not _fits(wanted, free):
            return None
        devices = {
            name: free_units[name][: amount // ONE]
            for name, amount in wanted.items()
            if name in free_units
        }
        locks = [self._locks[name, unit] for name, taken in devices.items() for unit in taken]
        return Holding(wanted, devices, locks)

    def _has_messages(self, lane: Lane) -> bool:
        return is_detour(lane.queue) or self._busy.get(lane.queue, math.inf) <= lane.priority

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
