"""A job's route: its queue, and the plan that is stored with it.

A plan is `{"dimensions": {...}}`, or `{"slices": [...]}` in which each slice has `dimensions`,
`expiration` in seconds and `wait_for_capacity`. Waiting jobs hold plans, so that must not change.
"""

import json
import marshal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.matching.identity import QUEUE_PREFIX, Needs
from taskqueues.model.dimensions import Normalised
from taskqueues.model.records import NO_QUEUE_YET, Route
from taskqueues.model.resources import Amounts
from taskqueues.model.slices import check_slices, wait_seconds
from taskqueues.model.text import first_line


class GarbledRoute(TaskQueuesError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"its stored route is garbled ({cause})")


class StoredSlice(NamedTuple):
    needs: Needs
    expiration: timedelta
    wait_for_capacity: bool


def is_routed(queue: str) -> bool:
    """Say whether a queue is one of those that are deduced from dimensions."""
    return queue.startswith(QUEUE_PREFIX)


def route_by_dimensions(dimensions: object) -> Route:
    # Producers send the same few sets again and again. marshal makes a key of one that tells 1
    # from "1" and True, and a list from a tuple, so a bad set never passes for a good one.
    try:
        frozen = marshal.dumps(dimensions, 2)  # type: ignore[arg-type]
    except ValueError:  # more than plain data
        return _route_to(Needs.of(dimensions))
    return _route_by_frozen(frozen)


@lru_cache(maxsize=256)
def _route_by_frozen(dimensions: bytes) -> Route:
    return _route_to(Needs.of(marshal.loads(dimensions)))


def route_by_slices(slices: object) -> Route:
    return _route_through(
        StoredSlice(
            Needs.of(each.dimensions), timedelta(seconds=wait_seconds(each)), each.wait_for_capacity
        )
        for each in check_slices(slices)
    )


def refined(route: Route, extra: object, resources: Amounts | None) -> Route:
    """Add dimensions to a route's, or to each of its slices', and replace their resources."""
    if extra is None and resources is None:
        return route
    if route.queue != NO_QUEUE_YET:
        return _route_to(needs_of(route.plan, None).refined(extra, resources))
    pieces = slices_of(route.plan)
    return _route_through(
        each._replace(needs=each.needs.refined(extra, resources)) for each in pieces
    )


def _route_to(needs: Needs) -> Route:
    return Route(needs.name, json.dumps({"dimensions": needs.dimensions}))


def _route_through(slices: Iterable[StoredSlice]) -> Route:
    plan = [
        {
            "dimensions": piece.needs.dimensions,
            "expiration": piece.expiration.total_seconds(),
            "wait_for_capacity": piece.wait_for_capacity,
        }
        for piece in slices
    ]
    return Route(NO_QUEUE_YET, json.dumps({"slices": plan}))


def slices_of(plan: str | None) -> list[StoredSlice]:
    with _reading():
        return [
            StoredSlice(
                _needs(piece["dimensions"]),
                timedelta(seconds=piece["expiration"]),
                bool(piece["wait_for_capacity"]),
            )
            for piece in json.loads(plan or "")["slices"]
        ]


def needs_of(plan: str | None, slice_index: int | None) -> Needs:
    with _reading():
        if slice_index is None:
            return _needs(json.loads(plan or "")["dimensions"])
        return slices_of(plan)[slice_index].needs


def _needs(dimensions: Normalised) -> Needs:
    """They are not normalised again, as Unicode's tables can change."""
    well_formed = all(
        isinstance(values, list) and values and all(isinstance(value, str) for value in values)
        for values in dimensions.values()
    )
    if not well_formed or not {"id", "pool"} & dimensions.keys():
        raise GarbledRoute("its dimensions are not normalised")
    return Needs(dict(sorted(dimensions.items())))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise GarbledRoute(first_line(error)) from error
