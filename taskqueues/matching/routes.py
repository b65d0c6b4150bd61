"""Building and reading a job's *route*: its queue, and the *plan* that led to that queue.

A plan is JSON: `{"dimensions": {...}}`, or `{"slices": [...]}` in which each slice has
`dimensions`, `expiration` in seconds and `wait_for_capacity`. A job with slices is offered with
each one's dimensions in turn (`relay/expiry.py`). Plans are stored with waiting jobs, so their
format must not change.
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
    """Say whether the queue is derived from dimensions, as opposed to a plain Celery queue."""
    return queue.startswith(QUEUE_PREFIX)


def route_by_dimensions(dimensions: object) -> Route:
    # Producers send the same few dimensions again and again, so the routes are cached. The key is
    # made with marshal, which distinguishes 1 from "1" and True, and a list from a tuple. So
    # invalid dimensions can never hit the entry of valid ones.
    try:
        frozen = marshal.dumps(dimensions, 2)  # type: ignore[arg-type]
    except ValueError:  # it holds an object that marshal cannot encode, so skip the cache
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
    """Return the route with `extra` dimensions added and its resources replaced, in every slice."""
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
    """Check stored dimensions, but do not normalise them again.

    A newer Python may have other Unicode tables, and the queue's name must stay the same.
    """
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
