"""Refusing a canvas that is small in a request, and would fill the memory once it is built.

Celery gives each member of a group or a chord its own copy of all that comes after it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.gateway.bodies import CallBody
from taskqueues.gateway.limits import MAX_COPIED_BYTES

_NESTED = {"chain", "group", "chord", "body", "link", "link_error"}


class _Size(NamedTuple):
    tasks: int = 0
    bytes: int = 0
    copied_bytes: int = 0


def check_copies(call: CallBody) -> None:
    if _size_of(call).copied_bytes > MAX_COPIED_BYTES:
        raise TaskQueuesError(
            "each member of a group or a chord gets a copy of the steps and callbacks after it, "
            f"which would take over {MAX_COPIED_BYTES:,} bytes; make those smaller, or split it"
        )


def _size_of(call: CallBody) -> _Size:
    members = _total(map(_size_of, call.group or call.chord or ()))
    steps = [members, *map(_size_of, filter(None, [call.body, *(call.chain or ())]))]
    callbacks = _total(map(_size_of, [*call.link, *call.link_error]))
    own = _Size(bool(call.task), len(ascii(call.model_dump(exclude=_NESTED))))
    # Every step can get the callbacks. A single task only hands the later steps on.
    copied, later = _total(steps).tasks * callbacks.bytes, 0
    for step in reversed(steps):
        copied += max(step.tasks - 1, 0) * later
        later += step.bytes
    return _total([own, *steps, callbacks._replace(tasks=0), _Size(copied_bytes=copied)])


def _total(sizes: Iterable[_Size]) -> _Size:
    return _Size(*map(sum, zip(*sizes, strict=True)))
