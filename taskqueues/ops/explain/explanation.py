"""The answer to "why is my job not running?"."""

from dataclasses import dataclass, field
from datetime import datetime

from taskqueues.model.dimensions import Normalised
from taskqueues.model.display import duration
from taskqueues.ops.explain.nearest_bots import NearBot


@dataclass(frozen=True)
class WaitsFor:
    """The sleep, event, call or race that a suspended job is waiting for."""

    kind: str
    name: str
    # When the sleep ends, or the wait for the event times out.
    ends_by: datetime | None
    # The wait has ended, but no relay has woken the job yet.
    is_over: bool
    # The names of the events that the job waits for, here or in another of its branches.
    events: list[str]


@dataclass(frozen=True)
class WorkflowJob:
    """An unfinished or failed job inside a call or a workflow, with its own explanation."""

    id: str
    task: str
    state: str
    summary: str
    blocked: bool


@dataclass(frozen=True)
class Occupant:
    """A running job that occupies one of the workers for which another job is waiting."""

    id: str
    task: str
    worker: str
    running_seconds: float

    def __str__(self) -> str:
        ran = duration(self.running_seconds)
        return f"The job {self.id} ({self.task}) has been running on {self.worker} for {ran}."


@dataclass
class Explanation:
    summary: str
    # True if the job will not start until somebody acts.
    blocked: bool = False
    # A shell command that would get the job running.
    remedy: str | None = None
    dimensions: Normalised | None = None
    matching_bots: list[str] = field(default_factory=list)
    nearest: list[NearBot] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    # The pause that holds the job back, and the names of the limits that have no room for it.
    pause: str | None = None
    limits: list[str] = field(default_factory=list)
    # The id of another job that goes first, for which a limit or a bot is reserving room.
    kept_for: str | None = None
    # For each matching or nearest bot that has missed its polls, how many seconds it has been
    # silent.
    silent_bots: dict[str, float] = field(default_factory=dict)
    # The jobs that have run longest on the workers that could take this one. Each is a hint too.
    occupants: list[Occupant] = field(default_factory=list)
    waits_for: WaitsFor | None = None
    jobs: list[WorkflowJob] = field(default_factory=list)
    # How many more unfinished or failed jobs there are than `jobs` lists.
    more_jobs: int = 0
