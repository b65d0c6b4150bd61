"""The data that a worker exchanges with the store during an attempt, which is one start of a job.

1. A worker takes one or more jobs' tickets from Redis. That is a `Delivery`, with a random *token*.
2. The worker *claims* each job by writing the token into the job's row. It gets a `Claim`.
3. While the task runs, the worker keeps renewing its *lease*. If the lease expires, a relay assumes
   that the worker is dead and requeues the job.
4. The worker *settles* the attempt: it commits an `Ending`, together with all that the task wrote
   and sent. The commit first checks that the row still holds the token. That check is the *fence*,
   and it stops a worker that has lost the job from changing anything.
"""

import math
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from taskqueues.model.messages.ticket import Ticket
from taskqueues.model.records import (
    HIDES_RESULT,
    HIDES_VALUES,
    NO_QUEUE_YET,
    Lane,
    NewJob,
    Payload,
    Result,
    Route,
    Writes,
)


class Outcome(StrEnum):
    """Why an attempt ended, or why a job that was waiting to start has stopped waiting.

    `store/lifecycle/costs.py` decides what happens to the job after each outcome.
    """

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # The task called `self.retry`.
    RETRIED = "retried"
    # The task called `self.replace`.
    REPLACED = "replaced"
    # The process or the worker died. This counts towards `max_lost_deliveries`.
    LOST = "lost"
    # The attempt was cut short through no fault of the job, as by a shutdown or a database outage.
    INTERRUPTED = "interrupted"
    # The task raised `Reject(requeue=True)`.
    REQUEUED = "requeued"
    # The task called `hand_back`, to continue from its checkpoint in a later attempt.
    HANDED_BACK = "handed_back"
    # The task is waiting in `call`, `sleep` or `wait_for`, and has released its worker.
    SUSPENDED = "suspended"
    CANCELLED = "cancelled"
    # This is an attempt's outcome only if the job has passed its `deadline`.
    EXPIRED = "expired"
    # These happen only to a job that is waiting, so they are never an attempt's outcome.
    NO_RESOURCE = "no_resource"
    UNREADABLE = "unreadable"
    # The worker does not have the job's task. It usually notices before it claims the job. Only
    # with Django's Tasks API does it notice afterwards, which makes this an attempt's outcome.
    UNKNOWN_TASK = "unknown_task"


# The outcomes that may be the machine's fault.
FAILURES = (Outcome.FAILED, Outcome.RETRIED, Outcome.LOST)
# The outcomes of an attempt that did what its task meant it to do.
_SOUND = (Outcome.SUCCEEDED, Outcome.SUSPENDED, Outcome.HANDED_BACK, Outcome.REPLACED)


class Delivery(NamedTuple):
    """The jobs that a worker has taken from one list in Redis, to claim them together."""

    ids: list[str]
    token: str
    worker: str
    # The tickets that named the jobs, and the queue and priority that they came from.
    tickets: Sequence[Ticket] = ()
    lane: Lane = Lane("", 0)
    # True if the worker's dimensions match that queue.
    is_matched: bool = False
    # The device units that the worker has reserved for this delivery, such as {"gpu": ["0", "1"]}.
    devices: dict[str, list[str]] | None = None
    # The `max_lost_deliveries` of those of its tasks that have their own.
    max_lost: Mapping[str, int] = {}
    # The worker's bot id, if failures of these jobs count towards its probation.
    bot: str | None = None
    # True if the gateway is claiming for a remote worker, which may never receive the response. If
    # the lease then expires before its first renewal, that is not counted against the job.
    is_unconfirmed: bool = False
    # On a remote worker: the claim that the gateway has already made for it.
    granted: "Claim | None" = None
    # On a remote worker: for how many seconds the job has waited for a pool process to start.
    waited: float = 0
    # Its first ticket's `losses`.
    losses: int = 0
    # In the asyncio pool: other jobs may kill these jobs' process, and no job waits for another.
    shares_process: bool = False
    starts_at_once: bool = False

    @classmethod
    def of(cls, tickets: Sequence[Ticket], lane: Lane, worker: str) -> "Delivery":
        """Return a delivery of these tickets, with a new token."""
        ids = [job_id for ticket in tickets for job_id in ticket.ids]
        losses = tickets[0].losses if tickets else 0
        return cls(ids, str(uuid.uuid4()), worker, tickets, lane, losses=losses)

    @property
    def generations(self) -> list[int]:
        """Each job's generation when it was published. The claim skips a job with a newer one."""
        return [number for ticket in self.tickets for number in ticket.generations]

    @property
    def matched_queue(self) -> str | None:
        return self.lane.queue if self.is_matched else None

    def only(self, ids: Collection[str]) -> list[Ticket]:
        """Return the tickets with which to put these jobs back at the front of their list."""
        tickets = self.tickets if ids else ()
        wanted = ((ticket, [each for each in ticket.ids if each in ids]) for ticket in tickets)
        return [ticket.only(its) for ticket, its in wanted if its]

    def all_ending(
        self, outcome: Outcome, error: str, result: Result | None = None
    ) -> list["Ending"]:
        """Return the same ending for each of its jobs."""
        return [Ending(job_id, outcome, error, result) for job_id in self.ids]


class Claim(NamedTuple):
    """The right to make one attempt at a job, for as long as the job's row holds `token`."""

    id: str
    task: str
    token: str
    # The attempt's number, from 1.
    number: int
    queue: str
    priority: int
    slice: int | None
    # The job's dimensions or slices, as JSON. See `Route`.
    plan: str | None
    expires_at: datetime | None
    # True if the job has an `on_end` task, is a member of a chord, or has called or deferred other
    # jobs. Ending such a job changes more than its own rows.
    has_dependants: bool
    redelivered: bool
    bytes: int
    tags: dict[str, str] | None
    weight: float | None
    envelope: str
    body: str

    @property
    def payload(self) -> Payload:
        return Payload(self.id, self.task, self.envelope, self.body)

    @property
    def route(self) -> Route:
        """The route for a retry of this job. A job with slices starts again from the first."""
        return Route(self.queue if self.slice is None else NO_QUEUE_YET, self.plan)

    def hides_result(self, *, has_chain: bool) -> bool:
        """Say whether log lines and events must not show the job's result.

        A called job with its own `argsrepr` hides its result too. A claim does not say whether the
        job was called, only whether its result may go to another job.
        """
        is_passed_on = has_chain or self.has_dependants
        return HIDES_RESULT in self.envelope or (is_passed_on and HIDES_VALUES in self.envelope)


class Ending(NamedTuple):
    """How a job's attempt ended, or why a waiting job has stopped waiting, and what to commit."""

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
    # As in the claim. If it is false, the settle need not look for any.
    has_dependants: bool = True
    # True if the later steps of the job's workflow will never be sent, although Celery's tracer saw
    # the job end. That happens when a task raises `Ignore`.
    cuts_off: bool = False
    # True if the task has replaced itself with a canvas. The canvas's last step will store a result
    # under this job's id.
    was_replaced: bool = False
    # If the outcome is SUSPENDED: the names of the parts that the job waits for. An async function
    # can wait in several of its branches.
    waits_for: tuple[str, ...] = ()
    # The names of the parts whose errors the task has not acted on. A retry does them anew.
    failed_waits: tuple[str, ...] = ()
    failed_steps: tuple[str, ...] = ()
    # True if the task called `retry` without an exception, as a task does that polls for something.
    # Such a retry is not a sign of a broken machine.
    is_polling: bool = False
    # If the outcome is SUSPENDED: the job is woken after this many seconds at the latest.
    longest_wait: float = math.inf

    @property
    def is_failure(self) -> bool:
        """True if the attempt failed in a way that could be the machine's fault."""
        return self.outcome in FAILURES and not (self.is_polling or self.failed_waits)

    @property
    def is_sound(self) -> bool:
        """True if the attempt shows that the machine works, even if its job has yet to finish."""
        return self.outcome in _SOUND or self.is_polling


def succeeded_or_failed(endings: Collection[Ending]) -> bool | None:
    """Return True if any ending is sound, False if none is and one failed, and otherwise None.

    This is used to detect broken machines, where a whole delivery counts as one success or failure.
    """
    if any(ending.is_sound for ending in endings):
        return True
    return False if any(ending.is_failure for ending in endings) else None


class Lease(Enum):
    """The status of a claim, as reported by a lease renewal.

    A claim that is missing from the report has been lost: the worker no longer owns the job.
    """

    HELD = auto()
    # The job was cancelled without `terminate`. Its task may keep running, but can commit nothing.
    CANCELLED = auto()
    # The job was cancelled with `terminate`, or has passed its deadline. Its task must be stopped.
    TERMINATED = auto()


# The keys are (token, job id).
Leases = dict[tuple[str, str], Lease]
