"""The gateway's answers, for the OpenAPI document. A test checks the real ones against these."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from taskqueues.model.records import JobState


class Refused(BaseModel):
    error: str = Field(description="The cause, and what to do about it.")


class Done(BaseModel):
    pass


class Token(BaseModel):
    name: str
    tasks: list[str]
    pools: list[str] = Field(description="Those in which it may work.")
    tags: dict[str, str]
    created_at: datetime
    expires_at: datetime | None
    send_pools: list[str]
    may_tag: list[str]
    priority: int | None
    any_resources: bool
    max_waiting: int
    max_bots: int
    max_queues: int
    max_park: float
    time_limit: float | None
    alias: str | None


class Sent(BaseModel):
    id: str = Field(description="The job's id, or that of a canvas's last step.")
    members: list[str] = Field(description="A group's jobs.")
    results: list[Any] = Field(description="The ids as Celery's Python client reads them.")
    is_visible: bool = Field(description="False if this token cannot see what a job has sent.")


class Job(BaseModel):
    """A step that has no job yet, and a group, have only `id`, `state` and `error`."""

    id: str
    state: JobState | Literal["future", "cut_off", "pruned", "group"]
    error: str | None = Field(description="The error's type and message.")
    task: str | None = None
    tags: dict[str, str] = {}
    queue: str | None = None
    attempts: int = 0
    worker: None = None
    created_at: datetime | None = None
    due_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class JobWithResult(Job):
    result: Any
    progress: Any


class Jobs(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="Give it as `after` for the next page. Null at the end.")


class Log(BaseModel):
    log: str


class Cancelled(BaseModel):
    cancelled: bool


class Retried(BaseModel):
    id: str


class Emitted(BaseModel):
    emitted: bool


# By id: Celery's state, and its record as JSON in a string.
Results = dict[str, list[str | None]]


class Attempt(BaseModel):
    attempt: str = Field(description="Its name in later requests.")
    id: str
    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    lease_seconds: float
    number: int
    retries: int
    time_limit: float | None
    tags: dict[str, str]
    devices: dict[str, list[str]]
    checkpoint: Any
    redelivered: bool
    losses: int
    has_next_step: bool
    hides_result: bool
    headers: dict[str, Any]


class Attempts(BaseModel):
    attempts: list[Attempt]


class Renewed(BaseModel):
    stopping: Literal["cancelled"] | None
    terminate: bool


class Renewals(BaseModel):
    """The attempts that are in none of these lists have been renewed."""

    cancelled: list[str] = Field(description="Their tasks may go on, but can commit nothing.")
    terminated: list[str] = Field(description="Stop their tasks, and then end them.")
    gone: list[str] = Field(description="They are no longer yours. Stop their tasks.")


class Ended(BaseModel):
    status: int = Field(description="What the attempt's own `end` route would have answered.")
    error: str | None


class Ends(BaseModel):
    ends: list[Ended]


class Part(BaseModel):
    name: str
    kind: str
    value: str | None = Field(description="As JSON.")
    error: str | None = Field(description="Celery's result record, as JSON.")
    target: str | None
    number: int
    is_awaited: bool
    started_at: datetime | None
    ended_at: datetime | None
    ends_by: datetime | None


class Parts(BaseModel):
    parts: list[Part]
