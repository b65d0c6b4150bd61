"""The plain data that goes into the store and comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

# The priorities that kombu's Redis transport has. 0 is the most urgent.
PRIORITIES = range(10)
# The queue and the slice number of a job that has slices, until a relay places it in one of them.
# See `slices.py`.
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
    """A snapshot of one job. `worker` and `started_at` describe its latest attempt."""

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
    """A job to be inserted. The fields are described in `store/lifecycle/tables.py`."""

    id: str
    task: str
    envelope: str
    body: str
    queue: str
    route: str | None = None
    priority: int = 0
    key_digest: str | None = None
    on_key: str | None = None
    tags: dict[str, str] | None = None
    weight: float | None = None
    on_end: str | None = None
    # `countdown` and `expires_in` stay relative, so that they are added to the database's clock and
    # not to the producer's.
    countdown: float | None = None
    eta: datetime | None = None
    expires_in: float | None = None
    expires_at: datetime | None = None
    max_delay: float | None = None
    idempotency_digest: str | None = None
    # Its `deadline`, as seconds from now or as a time.
    stop_in: float | None = None
    stop_at: datetime | None = None


class NewChord(NamedTuple):
    """A chord to be inserted. The fields are described in `store/workflows/tables.py`."""

    id: str
    group_id: str
    body_id: str | None
    body: str
    member_ids: list[str]
    nesting: str | None
    step_ids: list[str]
    fails_fast: bool = False


class NewWorkflow(NamedTuple):
    id: str
    shape: str
    # The ids of the jobs and groups that are sent now, and of the steps that will be sent later.
    reached_ids: list[str]
    later_ids: list[str]
    parent_id: str | None = None
    stop_in: float | None = None
    stop_at: datetime | None = None


class Deadline(NamedTuple):
    """The option `deadline`, as the fields of `NewJob` and `NewWorkflow` that store it."""

    stop_in: float | None = None
    stop_at: datetime | None = None


class Payload(NamedTuple):
    """A job's stored message. `envelope` has its headers and properties, `body` its arguments."""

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
    """The jobs of one queue that have the same priority, in order of due time."""

    queue: str
    priority: int


class BusyQueue(NamedTuple):
    """A queue that has messages, with the priority and the fair share of its first message."""

    queue: str
    priority: int
    share: str


class Taken(NamedTuple):
    """A job that the relay has marked as queued, and is about to publish."""

    id: str
    task: str
    generation: int
    queue: str
    priority: int
    bytes: int
    revived: bool
    queued_at: float
    # The name of the job's flow. See `store/flow_control/flows.py`.
    flow: str
    weight: float
    # See `Ticket`.
    patience: int = 0
    is_stamped: bool = False
    losses: int = 0
    # True if its producer had `task_send_sent_event` on.
    wants_sent_event: bool = False
    # True if a worker has returned the job because it does not have the task.
    was_unknown: bool = False
    # True if the job has dimensions or slices, and has had an attempt. It may then need a detour
    # around the bot on which it failed.
    was_tried: bool = False
    # Only for a batch task's job: the task's `size`, and the seconds that the job may still wait.
    batch_size: int | None = None
    wait_left: float | None = None
    # The remaining fields are set by the relay, not read from the row.
    #
    # The Redis list to publish to, if it is not the queue's own. See `detours.py`.
    detour: str | None = None
    # Where to insert the message: the number of messages that stay ahead of it in the list. With
    # None, it goes to the back.
    place: int | None = None
    # The value of the job's `fair_by` tag, such as a tenant's name.
    share: str = ""

    @property
    def lane(self) -> Lane:
        return Lane(self.queue, self.priority)


class Member(NamedTuple):
    """The result of one member of a chord."""

    id: str
    status: str
    # The result as JSON. If the members' results together exceed the size limit, this is None for
    # each member that succeeded.
    record: str | None
    bytes: int

    @property
    def result(self) -> Result:
        return Result(self.status, self.record)


class ReadyChord(NamedTuple):
    """A chord whose members have all finished, so that its body can be built."""

    id: str
    group_id: str
    body: str
    nesting: str | None
    members: Sequence[Member] = ()


@dataclass
class Writes:
    """Everything that a producer or a task has sent, to be written in one transaction."""

    jobs: list[NewJob] = field(default_factory=list)
    chords: list[NewChord] = field(default_factory=list)
    # Members that `add_to_chord` has added to running chords, as (header's group id, member ids).
    joiners: list[tuple[str, list[str]]] = field(default_factory=list)
    workflows: list[NewWorkflow] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    # If `results` are failures: the id of the job or the chord whose failure caused them.
    cause_id: str | None = None

    def __bool__(self) -> bool:
        return bool(self.jobs) or not self.is_only_jobs

    @property
    def is_only_jobs(self) -> bool:
        return not (self.chords or self.joiners or self.workflows or self.results)

    def sends_so_far(self) -> "Writes":
        return Writes(self.jobs[:], self.chords[:], self.joiners[:], self.workflows[:])

    def undo_sends_since(self, earlier: "Writes") -> None:
        """Discard what was sent after `sends_so_far` returned `earlier`. `results` is kept."""
        self.jobs, self.chords = earlier.jobs[:], earlier.chords[:]
        self.joiners, self.workflows = earlier.joiners[:], earlier.workflows[:]


# A message property that tells the relay to send Celery's `task-sent` event. The relay removes it
# before publishing the message.
SENT_EVENT = "taskqueues_sent_event"
# The text by which an envelope shows that its job has Celery's stamps.
STAMPED = '"stamped_headers":["'
# The text by which an envelope shows that its job has been retried.
RETRIED = '"retries":'
# A message property of a job whose sender has hidden its arguments with `argsrepr` or `kwargsrepr`.
# The values that the job saves are then hidden from operators too.
HIDES_VALUES = "taskqueues_hides_values"
HIDDEN = "(hidden)"
# The text by which an envelope shows that its job has inherited that. Its result is hidden too.
HIDES_RESULT = f'"argsrepr":"{HIDDEN}"'
