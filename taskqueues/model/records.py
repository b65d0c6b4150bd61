"""The plain data that goes into the store and comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

# The priorities that kombu's Redis transport has. 0 is the most urgent.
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
    devices: dict[str, list[str]] = field(default_factory=dict, hash=False)


class Route(NamedTuple):
    """A job's queue. If it has dimensions or slices, `plan` holds them as JSON."""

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
    max_delay: float | None = None
    idempotency_digest: str | None = None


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
    parent_id: str | None = None


class Payload(NamedTuple):
    id: str
    task: str
    envelope: str
    body: str


class Result(NamedTuple):
    """What `AsyncResult` reads: one of Celery's states, and its result record as JSON."""

    status: str
    record: str | None = None
    # For a step that never ran because of an earlier failure: the job or the chord that failed.
    cause_id: str | None = None


class Lane(NamedTuple):
    queue: str
    priority: int


class BusyQueue(NamedTuple):
    """A queue that has messages, with the priority and the fair share of its first."""

    queue: str
    priority: int
    share: str


class Taken(NamedTuple):
    """A job that the relay has marked as queued, and is about to publish."""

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
    # A worker has given it back because it lacks the task.
    was_unknown: bool = False
    # It is for bots, and has had an attempt.
    was_tried: bool = False
    # Its task asks for packs, so it may pass other tasks' jobs to join one.
    asks_for_packs: bool = False
    # For a batch task's job: how much longer it may wait for company, in seconds.
    wait_left: float | None = None
    # The relay decides the rest. This is the list to publish to, if not the queue's own.
    detour: str | None = None
    # How many messages are to come before its own. With None, it goes to the back of the list.
    place: int | None = None
    # The value of its `fair_by` tag.
    share: str = ""

    @property
    def lane(self) -> Lane:
        return Lane(self.queue, self.priority)

    @property
    def payload(self) -> Payload:
        return Payload(self.id, self.task, self.envelope, self.body)


class Member(NamedTuple):
    id: str
    status: str
    # None for a member that succeeded, if all the members' records together are over the limit.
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


@dataclass
class Writes:
    jobs: list[NewJob] = field(default_factory=list)
    chords: list[NewChord] = field(default_factory=list)
    # More members for running chords, each with its header's id.
    joiners: list[tuple[str, list[str]]] = field(default_factory=list)
    workflows: list[NewWorkflow] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    # The job or the chord whose failure those results stem from, if they are failures.
    cause_id: str | None = None

    def __bool__(self) -> bool:
        return bool(self.jobs) or not self.is_only_jobs

    @property
    def is_only_jobs(self) -> bool:
        return not (self.chords or self.joiners or self.workflows or self.results)

    def sends_so_far(self) -> "Writes":
        return Writes(self.jobs[:], self.chords[:], self.joiners[:], self.workflows[:])

    def undo_sends_since(self, earlier: "Writes") -> None:
        """Go back to what `sends_so_far` returned. Results stay."""
        self.jobs, self.chords = earlier.jobs[:], earlier.chords[:]
        self.joiners, self.workflows = earlier.joiners[:], earlier.workflows[:]
