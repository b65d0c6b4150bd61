"""What passes between a worker and the servers during an attempt."""

from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from taskqueues.model.records import NO_QUEUE_YET, NewJob, Result, Route
from taskqueues.model.writes import Writes


class Outcome(StrEnum):
    """Why an attempt, or a wait, came to an end. `costs.py` says what follows from each."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRIED = "retried"
    REPLACED = "replaced"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"
    # These befall only a job that is waiting, so no attempt has them.
    EXPIRED = "expired"
    NO_RESOURCE = "no_resource"
    UNKNOWN_TASK = "unknown_task"
    UNREADABLE = "unreadable"


class Delivery(NamedTuple):
    """One message in one worker's hands."""

    ids: list[str]
    generations: list[int]
    token: str
    worker: str
    # The queue that it came from, if the worker's dimensions match that queue.
    matched_queue: str | None = None
    # A batch's message only names its jobs, and the claim fetches them.
    is_batch: bool = False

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
    # Its end has more to tell than its own rows: it has an `on_end`, or is a chord's member.
    has_dependants: bool
    redelivered: bool
    bytes: int
    tags: dict[str, str] | None
    weight: float | None
    # Empty unless the job came in a batch.
    envelope: str
    body: str

    @property
    def route(self) -> Route:
        """Where a retry goes."""
        return Route(self.queue if self.slice is None else NO_QUEUE_YET, self.plan)


class Ending(NamedTuple):
    """What became of one job's attempt, or of its wait."""

    id: str
    outcome: Outcome
    error: str | None = None
    # Left out, it is made from `error`.
    result: Result | None = None
    # The message with which a retry or a replacement goes on.
    successor: NewJob | None = None
    # Celery's tracer saw the end, and has already told the job's chain and called its errbacks.
    traced: bool = False
    # What Celery sent on the job's behalf, such as its chain's next step. It commits with this.
    follow_ups: Writes | None = None
    # Copied from the claim. If it is false, the settle need not look for a chord or an `on_end`.
    has_dependants: bool = True


class Lease(Enum):
    """What a renewal says of a claim. A claim that it does not mention has been lost."""

    HELD = auto()
    # The job can commit nothing, but its run may go on to its end.
    CANCELLED = auto()
    TERMINATED = auto()


# By token and job id.
Leases = dict[tuple[str, str], Lease]
