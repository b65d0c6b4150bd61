"""What a job saves for its later attempts: its checkpoint, and the named parts of its function."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from taskqueues.model.records import Writes

# The name under which the checkpoint is saved.
CHECKPOINT = ""
# A wait's target starts with one of these. That of a call is also the id of the chord that counts
# the called jobs, and of their workflow.
CALL, EVENT = "call:", "event:"


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"
    STEP = "step"
    # These are the waits.
    CALL = "call"
    SLEEP = "sleep"
    EVENT = "event"


class Saved(NamedTuple):
    name: str
    kind: str
    # As JSON.
    value: str | None = None
    # What a call or a wait for an event is woken by.
    target: str | None = None
    # When a sleep ends, or a wait for an event times out.
    ends_by: datetime | None = None
    started_at: datetime | None = None
    # None while the job waits for it.
    ended_at: datetime | None = None
    # Its place among the job's parts, from 1.
    number: int = 0
    # If a wait has ended in an error: the result from which Celery would raise that.
    error: str | None = None


class Wait(NamedTuple):
    """A wait as its job asks for it. Only the first request for a name is stored."""

    name: str
    kind: str
    number: int
    target: str | None = None
    # The longest that it may last.
    seconds: float | None = None
    # The jobs that a call sends.
    writes: Writes | None = None
    # From a remote worker: the call, from which the gateway builds those.
    call: dict[str, object] | None = None
