"""The answer to "why is my job not running?"."""

from dataclasses import dataclass, field
from datetime import datetime

from taskqueues.model.dimensions import Normalised
from taskqueues.ops.explain.nearest_bots import NearBot


@dataclass(frozen=True)
class WaitsFor:
    kind: str
    name: str
    # When the sleep ends, or the wait for the event times out.
    ends_by: datetime | None
    # It has ended, and a relay is yet to wake the job.
    is_over: bool


@dataclass(frozen=True)
class WorkflowJob:
    """A job of a call or a workflow that is unfinished or has failed, and why."""

    id: str
    task: str
    state: str
    summary: str
    blocked: bool


@dataclass
class Explanation:
    summary: str
    # It will not start until somebody acts.
    blocked: bool = False
    remedy: str | None = None
    dimensions: Normalised | None = None
    matching_bots: list[str] = field(default_factory=list)
    nearest: list[NearBot] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    # The pause that holds it back, and the limits that have no room for it.
    pause: str | None = None
    limits: list[str] = field(default_factory=list)
    # The id of the job for which a limit's room or a bot's resources are kept.
    kept_for: str | None = None
    # Those of the matching and nearest bots that have missed their polls, and for how many seconds.
    silent_bots: dict[str, float] = field(default_factory=dict)
    waits_for: WaitsFor | None = None
    jobs: list[WorkflowJob] = field(default_factory=list)
    # How many such jobs there are besides.
    more_jobs: int = 0
