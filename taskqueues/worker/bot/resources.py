"""A worker's resources: what is free, and so which of its queues it may fetch from.

All jobs of a queue hold the same amounts. What is in use is never counted up and down, but read
from the requests that the worker has, so nothing leaks however a run ends.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from taskqueues.matching.routes import is_routed
from taskqueues.model.detours import Detour, is_detour, queue_behind
from taskqueues.model.records import BusyQueue, Lane
from taskqueues.model.resources import ONE, Amounts, Inventory, whole_units
from taskqueues.model.service import WHOLE_BOT, BotPart, OutOfService, Restriction, units_in
from taskqueues.worker.bot import units


class Holding(NamedTuple):
    amounts: Amounts
    devices: dict[str, list[str]]
    locks: list[str]
    # The parts on probation whose trial this is.
    trials: tuple[BotPart, ...] = ()


NOTHING = Holding({}, {}, [])


class KnownFailures(Protocol):
    """What is known of a bot's failures. `failure_tracker.py` has it for a bot with its own connections."""

    failures: Counter[BotPart]

    def bars(self) -> OutOfService: ...


class FreeResources:
    def __init__(
        self,
        inventory: Inventory,
        owner: object,
        holdings: Callable[[], Iterable[Holding]],
        failure_tracker: KnownFailures | None = None,
        node: str = "",
    ) -> None:
        """`owner` tells this worker's units from others' of the same name on the host.

        It is None at the gateway, on whose host the units are not.
        """
        self._is_held: Callable[[str], bool] = (lambda _: False) if owner is None else units.is_held
        self._inventory = inventory
        self._holdings = holdings
        self._failure_tracker = failure_tracker
        self._node = node
        self._locks = {
            BotPart(name, unit): units.lock_path(owner, name, unit)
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
        return bool(self._wants or self._restrictions())

    def wants_resources(self, queue: str) -> bool:
        return bool(self._wants.get(queue))

    def open_among(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Return the lanes whose next job could start now. Each has the last priority of its step.

        A waiting job that does not fit keeps what it needs from the lanes whose turn comes after
        its own. Otherwise smaller jobs could pass it for ever.
        """
        restrictions, (all_free, free_units) = self._restrictions(), self._free()
        reserved, fetchable, kept_for = Amounts(), [], None
        for lane in lanes:
            wanted = self._wants.get(queue_behind(lane.queue), {})
            excluded = self._excluded_from(lane.queue, restrictions)
            # Nothing is kept for a job that would not fit even on an idle bot.
            if excluded and not self._could_ever_fit(wanted, excluded):
                continue
            free = _without(all_free, excluded.intersection(free_units)) if excluded else all_free
            if all(free[name] - reserved.get(name, 0) >= amount for name, amount in wanted.items()):
                fetchable.append(lane)
            elif not _fits(wanted, free) and self._is_worth_reserving_for(lane, wanted, all_free):
                reserved |= {
                    name: max(each, reserved.get(name, 0)) for name, each in wanted.items()
                }
                kept_for = kept_for or queue_behind(lane.queue)
        self.kept_for = kept_for
        return fetchable

    def take(self, queue: str, source: str = "") -> Holding | None:
        """Return None if too little is free. It counts once `holdings` returns it.

        `source` is the list that the message came from, which may be a detour of `queue`.
        """
        wanted, restrictions = self._wants.get(queue, {}), self._restrictions()
        if not (wanted or restrictions):
            return NOTHING
        excluded = self._excluded_from(
            source if queue_behind(source) == queue else queue, restrictions
        )
        free, free_units = self._free()
        if WHOLE_BOT in excluded or not _fits(
            wanted, _without(free, excluded.intersection(free_units))
        ):
            return None
        # A unit whose trial is due comes first, and those that have just failed come last.
        failures = self._failure_tracker.failures if self._failure_tracker else Counter[BotPart]()
        usable = [unit for unit in free_units if unit not in excluded]
        usable.sort(
            key=lambda unit: (
                not restrictions.get(unit, Restriction()).trial_is_due,
                failures[unit],
            )
        )
        devices = {
            name: [unit for device, unit in usable if device == name][: amount // ONE]
            for name, amount in wanted.items()
            if name in self._inventory.units
        }
        taken = units_in(devices)
        parts = [WHOLE_BOT, *taken] if is_routed(queue) else []
        trials = tuple(
            part for part in parts if part in restrictions and restrictions[part].trial_is_due
        )
        return Holding(wanted, devices, [self._locks[unit] for unit in taken], trials)

    def holding_of(self, queue: str, devices: dict[str, list[str]]) -> Holding:
        """Return what a job holds whose units were chosen elsewhere. It may be anybody's trial."""
        taken = [unit for unit in units_in(devices) if unit in self._locks]
        locks = [self._locks[unit] for unit in taken]
        return Holding(self._wants.get(queue, {}), devices, locks, (WHOLE_BOT, *taken))

    def _restrictions(self) -> OutOfService:
        """A part has one trial at a time."""
        if not (restrictions := self._failure_tracker.bars() if self._failure_tracker else {}):
            return restrictions
        on_trial = {part for holding in self._holdings() for part in holding.trials}
        return {
            part: restriction._replace(trial_is_due=False) if part in on_trial else restriction
            for part, restriction in restrictions.items()
        }

    def _excluded_from(self, name: str, restrictions: OutOfService) -> set[BotPart]:
        """Return the parts that may not take a job from this queue or detour."""
        if not (restrictions or is_detour(name)) or not is_routed(name):
            return set()
        detour = Detour.named(name)
        # A job that has failed once is not used as a trial.
        return set(detour.units_avoided_on(self._node)) | {
            part
            for part, restriction in restrictions.items()
            if detour.queue not in restriction.except_for
            and (detour.avoids or not restriction.trial_is_due)
        }

    def _could_ever_fit(self, wanted: Amounts, excluded: set[BotPart]) -> bool:
        in_service = _without(Counter(self._inventory.totals), excluded.intersection(self._locks))
        return WHOLE_BOT not in excluded and _fits(wanted, in_service)

    def _is_worth_reserving_for(self, lane: Lane, wanted: Amounts, all_free: Counter[str]) -> bool:
        if is_detour(lane.queue):  # the units that it avoids can run other jobs meanwhile
            return not (Detour.named(lane.queue).units and _fits(wanted, all_free))
        return self._busy.get(lane.queue, math.inf) <= lane.priority

    def _free(self) -> tuple[Counter[str], list[BotPart]]:
        free, taken = Counter(self._inventory.totals), set[str]()
        for holding in self._holdings():
            free.subtract(holding.amounts)
            taken.update(holding.locks)
        free_units = [
            unit for unit, lock in self._locks.items() if not (lock in taken or self._is_held(lock))
        ]
        for name in self._inventory.units:
            free[name] = sum(unit.device == name for unit in free_units) * ONE
        return free, free_units

    def _in_whole_units(self, amounts: Amounts) -> Amounts:
        named = self._inventory.units
        return {k: whole_units(v) * ONE if k in named else v for k, v in amounts.items()}


def _fits(wanted: Amounts, free: Counter[str]) -> bool:
    return all(free[name] >= amount for name, amount in wanted.items())


def _without(amounts: Counter[str], some_units: Iterable[BotPart]) -> Counter[str]:
    left = amounts.copy()
    for unit in some_units:
        left[unit.device] -= ONE
    return left
