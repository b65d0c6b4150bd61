"""Routing jobs by their dimensions and slices.

A job's stored plan is `{"dimensions": {...}}`, or `{"slices": [...]}` in which each slice has
`dimensions`, `expiration` in seconds and `wait_for_capacity`. Dimensions are normalised.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from taskqueues._text import first_line
from taskqueues.matching import queues
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.identity import QUEUE_PREFIX, Needs
from taskqueues.matching.routes import (
    NO_SLICE_YET,
    UNPLACED,
    Placement,
    Route,
    Unplaceable,
    Waiting,
)
from taskqueues.parts import Outbox
from taskqueues.slices import check_slices, wait_seconds
from taskqueues.store.end import end_jobs
from taskqueues.store.queues import one_job_of
from taskqueues.store.records import JobState

# A queue with jobs is registered for this long, and again when less than half of that is left.
_HORIZON = 3600
# A flood of new queues must not hold up the queues that exist. The rest wait for the next pass.
_REGISTRATIONS_A_PASS = 50

GARBLED_ROUTE = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_NO_CAPACITY = Unplaceable(JobState.NO_RESOURCE, "no live bot matches any of its slices")
_RAN_OUT = Unplaceable(JobState.EXPIRED, "its slices ran out before a bot claimed it")


class DimensionRouter:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._capacity = Capacity(outbox)

    def route(self, dimensions: object, slices: object) -> Route:
        if slices is None:
            needs = Needs.of(dimensions)
            return Route(needs.name, {"dimensions": needs.dimensions})
        plan = [
            {
                "dimensions": Needs.of(piece.dimensions).dimensions,
                "expiration": wait_seconds(piece),
                "wait_for_capacity": piece.wait_for_capacity,
            }
            for piece in check_slices(slices)
        ]
        return Route(UNPLACED, {"slices": plan})

    def owns(self, queue: str) -> bool:
        return queue.startswith(QUEUE_PREFIX)

    def served(self, names: Collection[str]) -> set[str]:
        routed = {name for name in names if self.owns(name)}
        known = self._survey(routed)
        missing = list(routed - known.keys())[:_REGISTRATIONS_A_PASS]
        for name in missing:
            self._register(name)
        known.update(self._survey(missing))
        return {name for name in names if name not in routed or known.get(name)}

    def place(self, jobs: Sequence[Waiting], now: datetime) -> list[Placement | Unplaceable]:
        answers: dict[str, bool] = {}

        def has_capacity(needs: Needs) -> bool:
            if needs.name not in answers:
                answers[needs.name] = self._capacity.certainly(needs)
            return answers[needs.name]

        verdicts: list[Placement | Unplaceable] = []
        for job in jobs:
            try:
                verdicts.append(next_slice(job, now, has_capacity))
            except GARBLED_ROUTE as error:
                verdicts.append(Unplaceable(JobState.FAILED, _garbled(error)))
        return verdicts

    def _survey(self, names: Collection[str]) -> dict[str, bool]:
        rows = queues.survey(self._outbox, names, _HORIZON / 2) if names else []
        return {row.name: row.served for row in rows}

    def _register(self, name: str) -> None:
        job = one_job_of(self._outbox.db, name)
        if job is None:
            return
        try:
            needs = needs_of(job.route, job.slice)
            if needs.name != name:
                raise ValueError("it leads to another queue")
        except GARBLED_ROUTE as error:
            fail = partial(end_jobs, ids=[job.id], state=JobState.FAILED, reason=_garbled(error))
            self._outbox.db.transact(partial(fail, self._outbox))
        else:
            queues.register(self._outbox, needs, _HORIZON)


def next_slice(
    job: Waiting, now: datetime, has_capacity: Callable[[Needs], bool]
) -> Placement | Unplaceable:
    """Choose the first later slice whose deadline lies ahead, and that is worth waiting in."""
    deadline = job.due_at
    any_ran_out = job.slice != NO_SLICE_YET
    for index, piece in enumerate(job.plan["slices"]):
        deadline += timedelta(seconds=piece["expiration"])
        if index <= job.slice:
            continue
        if deadline <= now:
            any_ran_out = True
            continue
        needs = needs_of(job.plan, index)
        if piece["wait_for_capacity"] or has_capacity(needs):
            return Placement(needs.name, index, deadline)
    return _RAN_OUT if any_ran_out else _NO_CAPACITY


def needs_of(plan: Any, index: int | None) -> Needs:
    """Read back a stored plan. It is not normalised again, as Unicode's tables can change."""
    dimensions = (plan if index is None else plan["slices"][index])["dimensions"]
    well_formed = all(
        isinstance(values, list) and values and all(isinstance(value, str) for value in values)
        for values in dimensions.values()
    )
    if not well_formed or not {"id", "pool"} & dimensions.keys():
        raise ValueError("its dimensions are not normalised")
    return Needs(dict(sorted(dimensions.items())))


def _garbled(error: Exception) -> str:
    return f"its stored route is garbled ({first_line(error)})"
