"""The request bodies that clients may send, and the limits on their size.

Unknown fields are refused. `docs/gateway.md` states the limits.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import CENTURY
from taskqueues.model.saved import MOST_PARTS

MAX_BODY_BYTES = 4 * 2**20
# A job's arguments may be nested 100 deep, and a canvas adds some levels around them.
MAX_DEPTH = 120
BODY_SECONDS = 30
MAX_WAIT = 60
MAX_TASKS_IN_A_CALL = 2000
MAX_COPIED_BYTES = 32 * 2**20
MAX_ATTEMPTS_IN_A_CLAIM = 64
MAX_LISTED = 1000
MAX_RENEWALS = 10_000
# The fields and items of a body, apart from those inside arguments, results and other values.
MAX_FIELDS = 50_000
# About how many bytes of jobs or results one answer has, unless a single one is larger.
MAX_ANSWER_BYTES = 8 * 2**20

_VALUES = {"args", "kwargs", "value", "result", "progress", "checkpoint", "details"}


Name = Annotated[str, Field(min_length=1, max_length=255)]
# A part's name, which may be followed by a newline and the number of its use.
PartName = Annotated[str, Field(min_length=1, max_length=275)]
PartNames = Annotated[list[PartName], Field(max_length=MOST_PARTS)]
Seconds = Annotated[float, Field(ge=0, le=CENTURY)]
WaitSeconds = Annotated[float, Field(ge=0, le=MAX_WAIT)]
Dimensions = dict[str, Any]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def check_size(body: object) -> None:
    """Refuse a body that would take long to validate. Each of its faults would become an object."""
    left, unseen = MAX_FIELDS, [body]
    while unseen:
        if isinstance(value := unseen.pop(), dict | list):
            if (left := left - len(value)) < 0:
                raise TaskQueuesError(f"the body has over {MAX_FIELDS:,} fields and items")
            unseen += value if isinstance(value, list) else map(value.get, value.keys() - _VALUES)


class SliceBody(Body):
    dimensions: Dimensions
    expiration: Seconds
    wait_for_capacity: bool = False


class CallBody(Body):
    """One of `task`, `chain`, `group` and `chord`, with options as in `enqueue`."""

    task: Name | None = None
    chain: "list[CallBody] | None" = None
    group: "list[CallBody] | None" = None
    chord: "list[CallBody] | None" = None
    body: "CallBody | None" = Field(
        default=None, description="What a chord runs when its members have ended."
    )
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    immutable: bool = Field(
        default=False, description="It does not get the result of the step before it."
    )
    link: "list[CallBody]" = []
    link_error: "list[CallBody]" = []

    dimensions: Dimensions | None = None
    extra_dimensions: Dimensions | None = None
    slices: list[SliceBody] | None = None
    resources: dict[str, float] | None = None
    tags: dict[str, str | int] = {}
    priority: Annotated[int, Field(ge=0, le=9)] | None = None
    countdown: Seconds | None = None
    eta: str | None = Field(default=None, description="In ISO 8601.")
    expires: Seconds | str | None = None
    deadline: Seconds | str | None = None
    time_limit: Seconds | None = None
    soft_time_limit: Seconds | None = None
    ignore_result: bool | None = None
    key: str | int | None = None
    on_key: Literal["keep", "sooner", "replace"] | None = None
    max_delay: Seconds | None = None
    idempotency_key: str | int | None = None


class Cancel(Body):
    terminate: bool = False
    workflow: bool = False


class EventBody(Body):
    name: Name
    value: Any = None
    to: Name | None = Field(default=None, description="The id of the one job that is to get it.")


class ResultIds(Body):
    ids: Annotated[list[Name], Field(max_length=MAX_TASKS_IN_A_CALL)]
    wait: WaitSeconds = Field(default=0, description="Answer as soon as one of them has ended.")


class BotName(Body):
    bot: Annotated[str, Field(min_length=1, max_length=180)]


class Trouble(BotName):
    trouble: Annotated[str, Field(max_length=1000)] | None = Field(
        description='Why the bot is stuck, such as "cannot start processes". Null if it is not.'
    )


class Claims(BotName):
    dimensions: Dimensions = {}
    tasks: Annotated[list[Name], Field(max_length=5000)]
    wait: WaitSeconds = 0
    count: Annotated[int, Field(ge=0, le=MAX_ATTEMPTS_IN_A_CLAIM)] = Field(
        default=1, description="The most jobs to take. With 0, the bot is only reported."
    )
    places: Annotated[int, Field(ge=1, le=10**6)] | None = Field(
        default=None, description="How many jobs it can run at once, for operators to see."
    )
    resources: dict[str, float] = Field(default={}, description="All that it has, in use or not.")
    devices: dict[str, list[str | int]] = {}
    only_for: Annotated[list[Name], Field(max_length=64)] = []
    max_lost_deliveries: dict[Name, Annotated[int, Field(ge=1, le=10**6)]] = Field(
        default={}, description="By task, for the tasks that the gateway's app lacks."
    )
    shares_process: bool = Field(
        default=False,
        description="Its jobs run in one process, and it runs one with 3 or more `losses` alone.",
    )
    version: str | None = Field(
        default=None,
        pattern=r"^[0-9A-Za-z.+-]{1,32}$",
        description="The release of taskqueues that a Python worker runs, for `status`.",
    )


class Renewal(Body):
    log: str | None = Field(default=None, description="Text to add to the attempt's log.")
    progress: Any = None
    state: Name = Field(
        default="PROGRESS", description="Celery's state while it has that progress."
    )
    checkpoint: Any = None
    may_have_waited: bool = Field(
        default=False, description="The worker says in `renewals` how long the attempt has waited."
    )
    draining: bool = Field(default=False, description="The worker is shutting down.")


class RenewalsBody(Body):
    attempts: Annotated[list[str], Field(max_length=MAX_RENEWALS)]
    waited: dict[str, Seconds] = Field(
        default={}, description="By attempt: for how long it has waited for a process to start."
    )
    draining: bool = Field(default=False, description="The worker is shutting down.")


class LogText(Body):
    text: str
    start: Annotated[int, Field(ge=0, le=2**50)] = Field(description="The characters before it.")
    is_last: bool = False


class Error(Body):
    """An exception. A Python caller gets its own class of this name, if that is an ordinary one."""

    type: Name
    module: Name = "builtins"
    args: list[Any] = []
    traceback: str | None = None
    details: dict[str, Any] | None = Field(
        default=None, description="A Python worker's record of its attributes and base classes."
    )


class PartBody(Body):
    name: PartName
    kind: Literal["step", "call", "sleep", "event", "first", "defer"]
    number: Annotated[int, Field(ge=1, le=MOST_PARTS)]
    value: Any = None
    error: str | Error | None = Field(default=None, description="That a step has raised.")
    seconds: Seconds | None = Field(
        default=None, description="That a step took, or that a wait may last."
    )
    call: CallBody | None = None
    is_awaited: bool = Field(default=True, description="False only starts a call.")
    fail_fast: bool = False
    cancel: bool = Field(default=False, description="Cancel the call that has this name.")
    terminate: bool = False
    only_on_failure: bool = False
    items: PartNames = Field(default=[], description="For first: call:NAME or event:NAME each.")


class EndBody(Body):
    """One of `result`, `error` and `outcome`. `retry_in` can go with an error, or stand alone."""

    result: Any = None
    error: str | Error | None = Field(default=None, description="A message, or an exception.")
    retry_in: Seconds | None = None
    max_retries: Annotated[int, Field(ge=0)] | None = None
    args: list[Any] | None = Field(
        default=None, description="For the retry, if the token may send the task."
    )
    kwargs: dict[str, Any] | None = None
    outcome: (
        Literal[
            "handed_back",
            "suspended",
            "requeued",
            "interrupted",
            "lost",
            "cancelled",
            "ignored",
            "unknown_task",
        ]
        | None
    ) = None
    reason: str | None = Field(default=None, description="For an outcome.")
    waits_for: PartName | PartNames | None = None
    failed_waits: PartNames = Field(default=[], description="The waits whose errors failed it.")
    failed_steps: PartNames = Field(default=[], description="Other failed parts to do anew.")


class NamedEnd(EndBody):
    attempt: str


class EndsBody(Body):
    ends: Annotated[list[NamedEnd], Field(max_length=MAX_ATTEMPTS_IN_A_CLAIM)]
