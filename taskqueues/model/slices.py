"""Slices: a job's fallback list of dimensions, which are tried one after another.

For example, a job can wait ten minutes for a bot with an A100, and then an hour for any GPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from taskqueues.errors import TaskQueuesError
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.parsing.durations import DAY, Duration, to_seconds
from taskqueues.model.text import show

_MAX_SLICES = 8


@dataclass(frozen=True)
class Slice:
    """Offer a job to the bots that match `dimensions`, for as long as `expiration`.

    If no live bot matches, the job skips this slice, unless `wait_for_capacity` is set.
    """

    dimensions: Dimensions
    expiration: Duration
    wait_for_capacity: bool = False

    def __json__(self) -> dict[str, object]:
        """Let kombu serialise the slice, for a chain that carries its later steps in a message."""
        return {
            "dimensions": self.dimensions,
            "expiration": wait_seconds(self),
            "wait_for_capacity": self.wait_for_capacity,
        }


def wait_seconds(piece: Slice) -> float:
    return to_seconds(piece.expiration, "a slice's expiration", least=1, most=7 * DAY)


def check_slices(given: object) -> list[Slice]:
    """Validate a list of `Slice`s, or of their JSON form. The caller validates the dimensions."""
    if not isinstance(given, list | tuple):
        raise TaskQueuesError(f"slices are {show(given)}; give a list of Slice")
    if not 1 <= len(given) <= _MAX_SLICES:
        raise TaskQueuesError(f"there are {len(given)} slices; give 1 to {_MAX_SLICES}")
    return [_check_slice(item) for item in given]


def _check_slice(item: object) -> Slice:
    required = {"dimensions", "expiration"}
    if isinstance(item, Mapping) and set(item) - {"wait_for_capacity"} == required:
        item = Slice(**item)
    if not isinstance(item, Slice):
        raise TaskQueuesError(f"slices hold {show(item)}; give Slice(dimensions, expiration)")
    if not isinstance(item.wait_for_capacity, bool):
        raise TaskQueuesError(
            f"a slice's wait_for_capacity is {show(item.wait_for_capacity)}; give True or False"
        )
    wait_seconds(item)
    return item
