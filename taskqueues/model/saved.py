"""What a job saves so that a later attempt can continue where an earlier one stopped.

A job has at most one *checkpoint*, and any number of named *parts*. A part is a step, a call, a
sleep, a wait for an event, a race (`job.first`) or a deferred job.

A part is *open* until it has an outcome, which is a value or an error. If its error has made the
job fail, it is opened again, so that a retry does it anew.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from taskqueues.model.records import Writes
from taskqueues.model.text import check_name

# The name under which the checkpoint is saved.
CHECKPOINT = ""
# The prefixes of a *target*, which names something that a job can wait for. The target of a call
# is also the id of the called jobs' workflow, and of the chord that counts them.
CALL, EVENT = "call:", "event:"
# The most parts that one job may have. Each attempt loads them all.
MOST_PARTS = 10_000
# A name can be used again for the next event, or after an error. The second use of "say" is saved
# under the name "say\n2". Users' names cannot contain this character.
_REPEAT = "\n"


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"
    STEP = "step"
    DEFER = "defer"
    CALL = "call"
    SLEEP = "sleep"
    EVENT = "event"
    FIRST = "first"


# The `target` of a checkpoint's row that says whose each value is. In a row that release 0.3
# stored, the one value may be the job's or a step's.
OWNED = "owned"

WAITS = (Kind.CALL, Kind.SLEEP, Kind.EVENT, Kind.FIRST)


class Saved(NamedTuple):
    """A row of the table `saved`: a checkpoint or a part."""

    name: str
    kind: str
    # As JSON. For a race it is the winning item, and for a deferred job what is to be sent.
    value: str | None = None
    # For a call or an event, its target. For a deferred job, the id of its result.
    target: str | None = None
    # When a sleep ends, or another wait times out.
    ends_by: datetime | None = None
    started_at: datetime | None = None
    # None while the part is open. For a deferred job, when it was sent.
    ended_at: datetime | None = None
    # The position of this part among the job's parts, from 1.
    number: int = 0
    # The part's error, as a Celery result record in JSON.
    error: str | None = None
    # False for a deferred job, and for a call whose result the function has not asked for yet.
    is_awaited: bool = True


class PartRequest(NamedTuple):
    """A job's request for any part but a step. Asking again does not begin the part again."""

    name: str
    kind: str
    number: int = 0
    is_awaited: bool = True
    # The length of a sleep, or the timeout of another wait.
    seconds: float | None = None
    # What a race is between. Each is `CALL` and a part's name, or `EVENT` and an event's name.
    items: Sequence[str] = ()
    fail_fast: bool = False
    only_on_failure: bool = False
    # True if the call is to be cancelled, and whether to stop its running tasks too.
    cancel: bool = False
    terminate: bool = False
    # The jobs of a call or a deferred job, and the part's `target`.
    writes: Writes | None = None
    target: str | None = None
    # A remote worker cannot build those two. It sends the signature in the gateway's format.
    call: dict[str, object] | None = None


def saved_name(name: str, use: int) -> str:
    """Return the name under which a part is saved. `use` counts the uses of its name, from 1."""
    return name if use == 1 else f"{name}{_REPEAT}{use}"


def own_name(saved: str) -> str:
    """Return the name that the function gave to a saved part."""
    return saved.partition(_REPEAT)[0]


def shown_name(saved: str) -> str:
    return saved.replace(_REPEAT, " #")


def check_saved_name(saved: str) -> str:
    name, is_repeat, use = saved.partition(_REPEAT)
    check_name(name if use.isdecimal() or not is_repeat else saved, "the name of a part")
    return saved
