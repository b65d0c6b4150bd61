"""The plain data that goes into the store and comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

# Redis's range, most urgent first.
PRIORITIES = range(10)
# The queue of a job that has yet to be given a slice.
NO_QUEUE_YET = ""
NO_SLICE_YET = -1


class JobState(StrEnum):
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EXPIRED = "expired"
    NO_RESOURCE = "no_resource"
    CANCELLED = "cancelled"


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


@dataclass(frozen=True, kw_only=True)
class Job:
    """One job at one moment. `worker` and `started_at` are those of its latest attempt."""

    id: str
    task: str
    state: JobState
    queue: str | None
    attempts: int
    worker: str | None
    error: str | None
    created_at: datetime
    due_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    tags: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One start of a job. `ended_at` and `outcome` are None while it runs."""

    number: int
    worker: str
    started_at: datetime
    ended_at: datetime | None
    outcome: str | None
    error: str | None


class Route(NamedTuple):
    """A job's queue, and for one with dimensions or slices, those as JSON."""

    queue: str
    plan: str | None = None


class NewJob(NamedTuple):
    id: str
    task: str
    envelope: str
    body: str
    queue: str
    route: str | None = None
    priority: int = 0
    batch_size: int = 1
    key_digest: str | None = None
    on_key: str | None = None
    tags: dict[str, str] | None = None
    weight: float | None = None
    on_end: str | None = None
    # Relative times are left for the database's clock to resolve.
    countdown: float | None = None
    eta: datetime | None = None
    expires_in: float | None = None
    expires_at: datetime | None = None


class NewChord(NamedTuple):
    id: str
    group_id: str
    body_id: str | None
    body: str
    member_ids: list[str]
    nesting: str | None
    step_ids: list[str]


class NewWorkflow(NamedTuple):
    id: str
    shape: str
    reached_ids: list[str]
    later_ids: list[str]


class Payload(NamedTuple):
    id: str
    task: str
    envelope: str
    body: str


class Result(NamedTuple):
    """What `AsyncResult` reads: one of Celery's states, and its result record as JSON."""

    status: str
    record: str | None = None
    # For a step that was cut off: the job or the chord whose failure did that.
    cause_id: str | None = None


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
    is_limited: bool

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
    # The fence of a final ending, where those of several deliveries are settled together.
    token: str | None = None


class Lane(NamedTuple):
    queue: str
    priority: int


class Taken(NamedTuple):
    id: str
    task: str
    envelope: str
    body: str
    generation: int
    queue: str
    priority: int
    batch_size: int
    revived: bool
    queued_at: float
    flow: str
    weight: float


class Member(NamedTuple):
    id: str
    status: str
    # Left out if the records together are too large.
    record: str | None
    bytes: int

    @property
    def result(self) -> Result:
        return Result(self.status, self.record)


class ReadyChord(NamedTuple):
    id: str
    group_id: str
    body: str
    nesting: str | None
    members: Sequence[Member] = ()
