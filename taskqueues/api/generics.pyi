# Tasks, signatures and results, as type checkers see them. Each class extends Celery's, so members
# that are not declared here get their types from the package celery-types. If that is not
# installed, they are `Any`.

from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, Generic, Literal, Self, Unpack, overload

import celery.app.task
import celery.canvas
import celery.result
from sqlalchemy.orm import Session
from typing_extensions import ParamSpec, TypeVar

from taskqueues.api.options import Options, Sendable
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.limit import Limit
from taskqueues.model.parsing.durations import Duration
from taskqueues.model.slices import Slice

_P = ParamSpec("_P", default=...)
_R = TypeVar("_R", covariant=True, default=Any)
_Q = ParamSpec("_Q")
_T = TypeVar("_T")
_A = TypeVar("_A")
_Bind = TypeVar("_Bind", Literal[False], Literal[True], default=Literal[False])

class AsyncResult(celery.result.AsyncResult, Generic[_R]):  # type: ignore[misc]
    id: str
    def get(self, timeout: float | None = None, *args: Any, **options: Any) -> _R: ...
    def ready(self) -> bool: ...
    def successful(self) -> bool: ...
    def failed(self) -> bool: ...
    # The object can also be a `GroupResult`, which has `join`, `results` and more.
    def __getattr__(self, name: str) -> Any: ...

class Signature(celery.canvas.Signature, Generic[_R]):  # type: ignore[misc]
    def delay(self, *args: Any, **kwargs: Any) -> AsyncResult[_R]: ...
    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> AsyncResult[_R]: ...
    def set(self, immutable: bool | None = None, **options: Any) -> Self: ...
    def clone(self, *args: Any, **options: Any) -> Self: ...
    def on_error(self, errback: Mapping[str, Any]) -> Self: ...
    def __or__(self, other: Sendable[_T]) -> Signature[_T]: ...
    # Without this, mypy would try `dict.__ror__` first.
    def __ror__(self, other: Mapping[str, Any]) -> Signature[_R]: ...
    def __invert__(self) -> _R: ...

class _Request(celery.app.task.Context):  # type: ignore[misc]
    tags: dict[str, str]
    devices: dict[str, list[str]]
    def __getattr__(self, name: str) -> Any: ...

class Task(celery.app.task.Task, Generic[_P, _R]):  # type: ignore[misc]
    name: str
    @property
    def request(self) -> _Request: ...
    @property
    def session(self) -> Session: ...
    def after_commit(self, function: Callable[[], object]) -> None: ...
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    def retry(self, *args: Any, **options: Any) -> Exception: ...
    @property
    def delay(self) -> _Delay[_P, _R]: ...
    @property
    def apply_async(self) -> _ApplyAsync[_R]: ...
    @property
    def apply(self) -> _Apply[_R]: ...
    @property
    def s(self) -> _Partial[_R]: ...
    @property
    def signature(self) -> _Partial[_R]: ...
    @property
    def si(self) -> _Immutable[_P, _R]: ...
    # Each option of `@app.task` becomes an attribute, whatever its name.
    def __getattr__(self, name: str) -> Any: ...

# The result of an async task is what its coroutine returns, so each of these has two overloads.
# They cannot be methods of `Task`, because mypy lets a subclass of `Any` match every `self`.

class _Delay(Generic[_P, _R]):
    @overload
    def __call__(
        self: _Delay[_Q, Coroutine[Any, Any, _T]], /, *args: _Q.args, **kwargs: _Q.kwargs
    ) -> AsyncResult[_T]: ...
    @overload
    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> AsyncResult[_R]: ...

class _ApplyAsync(Generic[_R]):
    @overload
    def __call__(
        self: _ApplyAsync[Coroutine[Any, Any, _T]],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> AsyncResult[_T]: ...
    @overload
    def __call__(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> AsyncResult[_R]: ...

class _Apply(Generic[_R]):
    @overload
    def __call__(
        self: _Apply[Coroutine[Any, Any, _T]], /, *args: Any, **options: Any
    ) -> AsyncResult[_T]: ...
    @overload
    def __call__(self, /, *args: Any, **options: Any) -> AsyncResult[_R]: ...

# The type of `task.s` and `task.signature`. The arguments are not checked, since a chain or a later
# call can supply the rest.
class _Partial(Generic[_R]):
    @overload
    def __call__(
        self: _Partial[Coroutine[Any, Any, _T]], /, *args: Any, **kwargs: Any
    ) -> Signature[_T]: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Signature[_R]: ...

class _Immutable(Generic[_P, _R]):
    @overload
    def __call__(
        self: _Immutable[_Q, Coroutine[Any, Any, _T]], /, *args: _Q.args, **kwargs: _Q.kwargs
    ) -> Signature[_T]: ...
    @overload
    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Signature[_R]: ...

class _Decorator(Generic[_Bind]):
    @overload
    def __call__(self: _Decorator[Literal[False]], fun: Callable[_Q, _T], /) -> Task[_Q, _T]: ...
    @overload
    def __call__(
        self: _Decorator[Literal[True]], fun: Callable[Concatenate[Any, _Q], _T], /
    ) -> Task[_Q, _T]: ...

class DeclareTask:
    # The type of `app.task`. When the library gains a task option, add it to the first overload.
    @overload
    def __call__(
        self,
        *,
        bind: _Bind = ...,
        dimensions: Dimensions | None = ...,
        slices: Sequence[Slice] | None = ...,
        resources: Mapping[str, float] | None = ...,
        limits: Limit | Sequence[Limit] | None = ...,
        fair_by: str | None = ...,
        deadline: Duration | None = ...,
        atomic: bool = ...,
        batch_size: int = ...,
        keep_log: bool | None = ...,
        outbox: bool = ...,
        **attributes: Any,
    ) -> _Decorator[_Bind]: ...
    @overload
    def __call__(
        self, fun: Callable[Concatenate[Any, _Q], _T], /, *, bind: Literal[True], **options: Any
    ) -> Task[_Q, _T]: ...
    @overload
    def __call__(
        self, fun: Callable[_Q, _T], /, *, bind: Literal[False] = False, **options: Any
    ) -> Task[_Q, _T]: ...

class DeclareBatch:
    # What `app.batch_task(...)` returns. The last three overloads are for `bind=True`.
    @overload
    def __call__(
        self, fun: Callable[[list[_A]], Coroutine[Any, Any, Sequence[_T | Exception]]], /
    ) -> Task[[_A], _T]: ...
    @overload
    def __call__(
        self, fun: Callable[[list[_A]], Sequence[_T | Exception]], /
    ) -> Task[[_A], _T]: ...
    @overload
    def __call__(self, fun: Callable[[list[_A]], object], /) -> Task[[_A], Any]: ...
    @overload
    def __call__(
        self, fun: Callable[[Any, list[_A]], Coroutine[Any, Any, Sequence[_T | Exception]]], /
    ) -> Task[[_A], _T]: ...
    @overload
    def __call__(
        self, fun: Callable[[Any, list[_A]], Sequence[_T | Exception]], /
    ) -> Task[[_A], _T]: ...
    @overload
    def __call__(self, fun: Callable[[Any, list[_A]], object], /) -> Task[[_A], Any]: ...
