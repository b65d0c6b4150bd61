"""What passes between a worker and the servers during an attempt."""

from collections.abc import Collection
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from taskqueues.model.records import NO_QUEUE_YET, NewJob, Result, Route, Writes


class Outcome(StrEnum):
    """Why an attempt, or a job's wait, came to an end.

    `store/lifecycle/costs.py` decides what happens to the job after each.
    """

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRIED = "retried"
    REPLACED = "replaced"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    REQUEUED = "requeued"
    HANDED_BACK = "handed_back"
    SUSPENDED = "suspended"
    CANCELLED = "cancelled"
    # These happen only to a job that is waiting, so they are never an attempt's outcome.
    EXPIRED = "expired"
    NO_RESOURCE = "no_resource"
    UNREADABLE = "unreadable"
    # This is an attempt's outcome only if the worker lacks a function of Django's Tasks API.
    UNKNOWN_TASK = "unknown_task"


# The outcomes that may be the machine's fault.
FAILURES = (Outcome.FAILED, Outcome.RETRIED, Outcome.LOST)


class Delivery(NamedTuple):
    """One message in one worker's hands."""

    ids: list[str]
    generations: list[int]
    token: str
    worker: str
    # The queue that the message came from, if the worker's dimensions match that queue.
    matched_queue: str | None = None
    is_pack: bool = False
    # When the relay published it, in seconds since 1970.
    queued_at: float = 0
    # The units that the worker has set aside for it, by the device's name.
    devices: dict[str, list[str]] | None = None
    # The task's own `max_lost_deliveries`.
    max_lost: int | None = None
    # The id of the bot that has it, if it came from a queue that the bot matches.
    bot: str | None = None
    # The gateway is claiming it, and its answer may be lost. Until the first renewal, a lapse of
    # the lease is not the job's doing.
    is_unconfirmed: bool = False
    # Its job has been claimed already, by the gateway.
    granted: "Claim | None" = None
    # The claim is to return the jobs' payloads, as the message lacks them or is not passed on.
    fetches_payloads: bool = False

    def all_ending(
        self, outcome: Outcome, error: str, result: Result | None = None
    ) -> list["Ending"]:
        return [Ending(job_id, outcome, error, result) for job_id in self.ids]


class Claim(NamedTuple):
    """The right to make one attempt at a job, for as long as the job's row holds `token`."""

    id: str
    token: str
    number: int
    queue: str
    slice: int | None
    plan: str | None
    expires_at: datetime | None
    # The job has an `on_end` or is a chord's member, so ending it changes more than its own rows.
    has_dependants: bool
    redelivered: bool
    bytes: int
    tags: dict[str, str] | None
    weight: float | None
    # Empty unless the job came in a pack.
    envelope: str
    body: str

    @property
    def route(self) -> Route:
        """The route for a retry of this job. A job with slices starts again from the first."""
        return Route(self.queue if self.slice is None else NO_QUEUE_YET, self.plan)


class Ending(NamedTuple):
    """What became of one job's attempt, or of its wait."""

    id: str
    outcome: Outcome
    error: str | None = None
    # If this is None, the store builds the result from `error`.
    result: Result | None = None
    # For a retry or a replacement: the new call, which the job runs next under the same id.
    successor: NewJob | None = None
    # True if Celery's tracer saw the job end, and so has handled its chain and its errbacks.
    traced: bool = False
    # What Celery sent on the job's behalf, such as its chain's next step. It is committed in the
    # same transaction as this ending.
    follow_ups: Writes | None = None
    # Copied from the claim. If it is false, the settle need not look for a chord or an `on_end`.
    has_dependants: bool = True
    # The tracer has left the later steps of its chain waiting, as it does after `Ignore`.
    cuts_off: bool = False
    # The task has replaced itself with a canvas, whose last step will store its result.
    was_replaced: bool = False
    # For a suspension: the name of the wait.
    waits_for: str | None = None
    # The names of the waits whose errors the task has not handled.
    failed_waits: tuple[str, ...] = ()
    # The task has asked for a retry though nothing was raised, as one does that polls.
    is_polling: bool = False

    @property
    def is_failure(self) -> bool:
        return self.outcome in FAILURES and not (self.is_polling or self.failed_waits)


def succeeded_or_failed(endings: Collection[Ending]) -> bool | None:
    """Say whether a delivery speaks for its bot, against it, or neither. A pack counts once."""
    if any(ending.outcome == Outcome.SUCCEEDED for ending in endings):
        return True
    return False if any(ending.is_failure for ending in endings) else None


class Lease(Enum):
    """A claim's status, as a renewal reports it. A claim missing from the report is lost."""

    HELD = auto()
    # The job was cancelled without `terminate`: its task may run on, but can commit nothing.
    CANCELLED = auto()
    TERMINATED = auto()


# The keys are (token, job id).
Leases = dict[tuple[str, str], Lease]
