"""What a job saves so that a later attempt can continue where an earlier one stopped.

A job has at most one *checkpoint*, and any number of named *parts*. A part is either a *step*,
which is the saved return value of `job.step`, or a *wait*, which comes from `job.call`, `job.sleep`
or `job.wait_for`.
"""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from taskqueues.model.records import Writes

# The name under which the checkpoint is saved.
CHECKPOINT = ""
# The prefixes of a wait's `target`, which names what the job is waiting for. The target of a call
# is also the id of the called jobs' workflow, and of the chord that counts them.
CALL, EVENT = "call:", "event:"


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"
    STEP = "step"
    # The remaining kinds are waits.
    CALL = "call"
    SLEEP = "sleep"
    EVENT = "event"


class Saved(NamedTuple):
    """A row of the table `saved`: a checkpoint, a step or a wait."""

    name: str
    kind: str
    # The saved value, as JSON.
    value: str | None = None
    # What wakes the job: "call:<id>" for a call, or "event:<name>" for an event.
    target: str | None = None
    # When a sleep ends, or a wait for an event times out.
    ends_by: datetime | None = None
    started_at: datetime | None = None
    # None while the job is still waiting.
    ended_at: datetime | None = None
    # The position of this part among the job's parts, from 1.
    number: int = 0
    # If the wait has ended with an error: that error, as a Celery result record in JSON.
    error: str | None = None


class Wait(NamedTuple):
    """A job's request to wait. If a later attempt asks again, the first request still applies."""

    name: str
    kind: str
    number: int
    target: str | None = None
    # The length of a sleep, or the timeout of a wait for an event.
    seconds: float | None = None
    # The jobs that a call sends.
    writes: Writes | None = None
    # A remote worker cannot build `writes`. It sends the call in the gateway's format instead, and
    # the gateway builds the jobs.
    call: dict[str, object] | None = None
