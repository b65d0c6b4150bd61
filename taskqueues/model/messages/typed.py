"""Saving a step's value so that it comes back as the type that its function is annotated with.

Plain data goes through kombu's JSON, like any argument. For any other annotation, such as a
dataclass or `dict[int, str]`, pydantic's `TypeAdapter` converts the value, if it is installed.
Either way, a value that would not come back equal is refused.
"""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID

from taskqueues.model.messages.payload import TYPE_MARKER, PayloadError, from_json, to_json
from taskqueues.model.text import show

_PLAIN = (Any, object, NoneType, bool, int, float, str, bytes, list, dict)
_REMEDY = (
    "return plain data, such as an id; for a dataclass or a model, "
    "annotate its function's return type and install pydantic"
)
_TYPED_REMEDY = "annotate its exact type, and leave out secret, private and excluded fields"
_KOMBUS = (datetime, date, time, Decimal, UUID)


class ValueType:
    """The return type of a function."""

    def __init__(self, function: Callable[..., object] | None) -> None:
        self._is_task = hasattr(function, "apply_async")
        try:
            self._adapter = _adapter_for(_return_annotation(function))
        except (NameError, TypeError, AttributeError):  # as for a name under TYPE_CHECKING
            self._adapter = None

    @property
    def is_plain(self) -> bool:
        return self._adapter is None

    def encode(self, value: object, what: str, max_bytes: int) -> tuple[str, Any]:
        """Return the value as JSON, and as it will be decoded from that."""
        data = value
        if self._adapter:
            options = {"mode": "json", "by_alias": False, "round_trip": True, "warnings": "error"}
            try:
                if self._is_task:  # with pydantic=True, it has dumped its model
                    value = self._adapter.validate_python(value, by_name=True)
                data = self._adapter.dump_python(value, **options)
            except (ValueError, TypeError) as error:
                raise _misfit(what, error) from error
        try:
            encoded = to_json(data, what, max_bytes, "MAX_RESULT_BYTES")
        except PayloadError as error:
            raise PayloadError(str(error).replace("use plain data", _REMEDY)) from error.__cause__
        if not _are_equal(value, decoded := self.decode(encoded, what)):
            remedy = _TYPED_REMEDY if self._adapter else _REMEDY
            raise PayloadError(
                f"{what} is {show(value)}, but would come back as {show(decoded)}; {remedy}"
            )
        return encoded, decoded

    def decode(self, encoded: str, what: str) -> Any:
        if self._adapter is None:
            return from_json(encoded)
        try:
            if TYPE_MARKER in encoded:
                return self._adapter.validate_python(from_json(encoded), by_name=True)
            return self._adapter.validate_json(encoded, by_name=True)
        except ValueError as error:
            raise _misfit(what, error) from error


def _misfit(what: str, error: Exception) -> PayloadError:
    reason = " ".join(str(error).split())[:300]
    return PayloadError(f"{what} does not fit its function's return annotation: {reason}")


def _return_annotation(function: Any) -> object:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        return function
    if not inspect.isroutine(function):  # a task, or another object that can be called
        function = getattr(function, "run" if hasattr(function, "apply_async") else "__call__")
    function = inspect.unwrap(function)
    annotation = getattr(function, "__annotations__", {}).get("return", Any)
    if isinstance(annotation, type):
        return annotation
    # Resolve only this one, since a parameter's may name something that is not imported.
    only: Any = SimpleNamespace(__annotations__={"return": annotation})
    return get_type_hints(only, function.__globals__, include_extras=True)["return"]


@lru_cache(maxsize=1024)
def _adapter_for(annotation: Any) -> Any:
    """Return None if plain JSON will do, or if it has to."""
    with suppress(ImportError, RecursionError):
        if _is_plain(annotation):
            return None
        import pydantic

        if "by_name" in inspect.signature(pydantic.TypeAdapter.validate_json).parameters:  # 2.11
            with suppress(pydantic.PydanticUserError):
                adapter: Any = pydantic.TypeAdapter(annotation)
                adapter.rebuild(raise_errors=False)  # a model can have `defer_build`
                return adapter if adapter.pydantic_complete else None
    return None


def _is_plain(annotation: Any) -> bool:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(each) in _PLAIN for each in args)
    if origin is dict and args and args[0] not in (str, Any):
        return False
    if origin in (Union, UnionType, list, dict):
        return all(map(_is_plain, args))
    if is_typeddict(annotation):
        return all(map(_is_plain, get_type_hints(annotation).values()))
    return annotation in _PLAIN or annotation in _KOMBUS


def _are_equal(one: Any, other: Any) -> bool:
    """Compare as `==` does, except that a tuple equals a list, and NaN equals itself."""
    if one == other:
        return True
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_are_equal(x, other[k]) for k, x in one.items())
    if isinstance(one, float) and isinstance(other, float):
        return json.dumps(one) == json.dumps(other)
    has_fields = type(one) is type(other) and hasattr(one, "__dict__")
    return has_fields and _are_equal(vars(one), vars(other))
