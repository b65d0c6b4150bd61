"""The types of a call's options. They are only for type checkers: at run time any option passes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol, TypedDict, TypeVar

from taskqueues.model.dimensions import Dimensions
from taskqueues.model.parsing.durations import Duration
from taskqueues.model.slices import Slice
from taskqueues.model.tags import Tags

_T_co = TypeVar("_T_co", covariant=True)


class Sendable(Protocol[_T_co]):
    """A signature or a canvas, generic in the type of its result.

    The type is inferred from `~signature`, Celery's operator for sending a signature and waiting
    for its result. For Celery's own canvases it is `Any`, with or without celery-types.
    """

    def __invert__(self) -> _T_co: ...


class Gettable(Protocol[_T_co]):
    """An `AsyncResult` or a `GroupResult`, generic in the type that `get()` returns."""

    def get(self) -> _T_co: ...


class CeleryOptions(TypedDict, total=False):
    add_to_parent: bool
    argsrepr: str | None
    compression: str | None
    connection: Any
    countdown: Duration | None
    delivery_mode: int | str | None
    eta: datetime | str | None
    exchange: Any
    expires: Duration | datetime | str | None
    group_id: str | None
    headers: Mapping[str, Any] | None
    ignore_result: bool
    kwargsrepr: str | None
    link: Any
    link_error: Any
    parent_id: str | None
    priority: int | None
    producer: Any
    queue: Any
    reply_to: str | None
    retries: int
    retry: bool
    retry_policy: Mapping[str, Any] | None
    root_id: str | None
    routing_key: str | None
    serializer: str | None
    shadow: str | None
    soft_time_limit: Duration | None
    task_id: str | None
    time_limit: Duration | None


class SharedOptions(CeleryOptions, total=False):
    """The options that `enqueue_many` takes besides its named parameters."""

    deadline: Duration | datetime | None
    extra_dimensions: Dimensions | None
    max_delay: Duration | None
    on_key: str | None
    resources: Mapping[str, float] | None
    tags: Tags | None
    weight: float | None


class ManyOptions(SharedOptions, total=False):
    dimensions: Dimensions | None
    slices: Sequence[Slice] | None


class Options(ManyOptions, total=False):
    idempotency_key: str | None
    key: str | None
