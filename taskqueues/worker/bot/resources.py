"""Which of a worker's resources are free, and so which queues it may fetch from.

All the jobs of a queue need the same amounts, so the worker can tell whether a job fits before it
fetches it. There is no counter of what is in use. That is added up each time from the requests that
the worker holds, so nothing can leak, however a run ends.

A *part* is the whole bot, or one *unit* of a device, such as one GPU. A part that is quarantined or
on probation takes no jobs, except for an occasional *trial* (`matching/probation/`).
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
from taskqueues.worker.bot.units import UnitLocks


class Holding(NamedTuple):
    """The resources and units that are set aside for one delivery."""

    amounts: Amounts
    devices: dict[str, list[str]]
    # The units whose lock files it must hold. See `units.py`.
    locks: list[BotPart]
    # The parts on probation for which this delivery is the trial job.
    trials: tuple[BotPart, ...] = ()


NOTHING = Holding({}, {}, [])


class KnownFailures(Protocol):
    """A bot's consecutive failures, and its parts that are out of service.

    `FailureTracker` implements this in a worker, and the gateway does for a remote bot.
    """

    failures: Counter[BotPart]

    def out_of_service(self) -> OutOfService: ...


class FreeResources:
    def __init__(
        self,
        inventory: Inventory,
        locks: UnitLocks | None,
        holdings: Callable[[], Iterable[Holding]],
        failure_tracker: KnownFailures | None = None,
        node: str = "",
    ) -> None:
        """`holdings` returns what the worker's current deliveries hold.

        Without `locks`, the units' lock files are not used. The gateway has none, since a remote
        bot's units are on another host.
        """
        self.locks = locks
        # Returns the sets of units for which the pool has processes, the idle ones first.
        self.sets_with_processes: Callable[[], Iterable[frozenset[BotPart]]] = tuple
        self._inventory = inventory
        self._holdings = holdings
        self._failure_tracker = failure_tracker
        self._node = node
        self.units = list(units_in(inventory.units))
        # The amounts that one job of each queue needs.
        self._wants: dict[str, Amounts] = {}
        # For each queue that had messages at the last poll: its first job's priority, and its
        # share.
        self._busy: Mapping[str, int] = {}
        self.first_shares: Mapping[str, str] = {}
        # The first queue for whose jobs resources are being reserved.
        self.kept_for: str | None = None

    def follow(self, wants: Mapping[str, Amounts], busy: Sequence[BusyQueue]) -> None:
        """Record a poll's result: what each queue's jobs need, and which queues have messages."""
        self._wants = {queue: self._in_whole_units(each) for queue, each in wants.items()}
        self._busy = {each.queue: each.priority for each in busy}
        self.first_shares = {each.queue: each.share for each in busy}

    @property
    def is_needed(self) -> bool:
        """False if the worker may fetch from all its queues, without asking `fetchable`."""
        return bool(self._wants or self._restrictions())

    def wants_resources(self, queue: str) -> bool:
        return bool(self._wants.get(queue))

    def fetchable(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Return those of the lanes whose next job could start now.

        A lane is a queue and a priority. `lanes` come in the order in which the worker would serve
        them. A lane that stands for a range of priorities must have the least urgent of those.

        If a waiting job does not fit, it reserves what it needs, and later lanes may use only what
        is left. For example, while a job waits for 4 GPUs and 2 are free, jobs that need 1 GPU are
        not fetched. Otherwise small jobs could overtake it for ever.
        """
        restrictions, (all_free, free_units) = self._restrictions(), self._free()
        reserved, fetchable, kept_for = Amounts(), [], None
        for lane in lanes:
            wanted = self._wants.get(queue_behind(lane.queue), {})
            excluded = self._excluded_from(lane.queue, restrictions)
            # Reserve nothing for a job that would not fit even if the bot were idle.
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
        """Choose the resources and units for one job of `queue`. Return None if it does not fit.

        This records nothing: they count as in use once `holdings` returns them. `source` is the
        Redis list that the message came from, which may be a detour of `queue`
        (`model/detours.py`).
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
        # Prefer a unit whose trial is due, then the units with the fewest consecutive failures, and
        # then those for which a process exists, since that may have a model loaded.
        failures = self._failure_tracker.failures if self._failure_tracker else Counter[BotPart]()
        usable = [unit for unit in free_units if unit not in excluded]
        counts = {k: v // ONE for k, v in wanted.items() if k in self._inventory.units}
        sets = (x for x in self.sets_with_processes() if Counter(u.device for u in x) == counts)
        with_process = next((each for each in sets if each.issubset(usable)), frozenset())
        usable.sort(
            key=lambda unit: (
                not restrictions.get(unit, Restriction()).trial_is_due,
                failures[unit],
                unit not in with_process,
            )
        )
        devices = {
            name: [unit for device, unit in usable if device == name][:count]
            for name, count in counts.items()
        }
        taken = units_in(devices)
        parts = [WHOLE_BOT, *taken] if is_routed(queue) else []
        trials = tuple(
            part for part in parts if part in restrictions and restrictions[part].trial_is_due
        )
        return Holding(wanted, devices, list(taken) if self.locks else [], trials)

    def holding_of(self, queue: str, devices: dict[str, list[str]]) -> Holding:
        """Return the holding of a job whose units have been chosen already, by the gateway.

        Whether the job is a trial is not known here, so it counts as one for all its parts.
        """
        taken = [unit for unit in units_in(devices) if unit in self.units]
        locks = taken if self.locks else []
        return Holding(self._wants.get(queue, {}), devices, locks, (WHOLE_BOT, *taken))

    def _restrictions(self) -> OutOfService:
        """Return the parts out of service. A part that is running a trial gets no second one."""
        if not (
            restrictions := self._failure_tracker.out_of_service() if self._failure_tracker else {}
        ):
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
        # A detour that avoids a bot holds jobs that have already failed. Do not risk those on a
        # trial.
        return set(detour.units_avoided_on(self._node)) | {
            part
            for part, restriction in restrictions.items()
            if detour.queue not in restriction.except_for
            and (detour.avoids or not restriction.trial_is_due)
        }

    def _could_ever_fit(self, wanted: Amounts, excluded: set[BotPart]) -> bool:
        in_service = _without(Counter(self._inventory.totals), excluded.intersection(self.units))
        return WHOLE_BOT not in excluded and _fits(wanted, in_service)

    def _is_worth_reserving_for(self, lane: Lane, wanted: Amounts, all_free: Counter[str]) -> bool:
        """Say whether to reserve resources for a lane whose jobs do not fit now.

        An ordinary lane must have had a message at the last poll. A detour is listened to only
        while it has messages. But if its job would fit on the free units that it avoids, nothing is
        reserved, so that those units can run other jobs meanwhile.
        """
        if is_detour(lane.queue):  # the units that it avoids can run other jobs meanwhile
            return not (Detour.named(lane.queue).units and _fits(wanted, all_free))
        return self._busy.get(lane.queue, math.inf) <= lane.priority

    def _free(self) -> tuple[Counter[str], list[BotPart]]:
        """Return the free amounts and the free units.

        A unit is also in use while any process on the host holds its lock file.
        """
        free, taken = Counter(self._inventory.totals), set[BotPart]()
        for holding in self._holdings():
            free.subtract(holding.amounts)
            taken.update(units_in(holding.devices))
        free_units = [
            unit
            for unit in self.units
            if not (unit in taken or (self.locks and self.locks.is_held(unit)))
        ]
        for name in self._inventory.units:
            free[name] = sum(unit.device == name for unit in free_units) * ONE
        return free, free_units

    def _in_whole_units(self, amounts: Amounts) -> Amounts:
        """Round up the amounts of devices, since two jobs cannot share a unit."""
        named = self._inventory.units
        return {k: whole_units(v) * ONE if k in named else v for k, v in amounts.items()}


def _fits(wanted: Amounts, free: Counter[str]) -> bool:
    return all(free[name] >= amount for name, amount in wanted.items())


def _without(amounts: Counter[str], some_units: Iterable[BotPart]) -> Counter[str]:
    left = amounts.copy()
    for unit in some_units:
        left[unit.device] -= ONE
    return left
