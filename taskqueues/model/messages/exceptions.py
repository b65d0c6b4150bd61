"""Storing an exception as JSON, and building it again with its class, message and attributes.

Celery stores the class's name and `args`, and later calls the class with them. That fails, or gives
another message, for any class with a constructor of its own. So we add `details` to Celery's
record, and build the exception without calling its constructor. Details can come from a remote
worker, so building never imports a module, and never yields a class that Celery or we would act on.
"""

import asyncio
import builtins
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NoReturn

from celery.exceptions import TaskPredicate
from requests.structures import CaseInsensitiveDict

from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.messages.payload import Decoded, PayloadError, to_json
from taskqueues.model.text import MAX_ERROR_LENGTH, shortened

DETAILS = "details"

_MOST_ITEMS = 32
_MOST_NESTING = 4
_VALIDATION_ERROR = ("pydantic_core._pydantic_core", "ValidationError")


def describe(error: BaseException, depth: int = 0) -> Decoded:
    """Return Celery's record of an exception, with `details` unless that says it all."""
    kind = type(error)
    args = short_arguments([x if _as_json(x) else _text(x, repr) for x in error.args])
    record = {"exc_type": kind.__qualname__, "exc_message": args, "exc_module": kind.__module__}
    details: Decoded = {"attributes": {}, "objects": {}}
    for name, value in list(_attributes_of(error))[:_MOST_ITEMS]:
        if encoded := _as_json(value):
            is_short = len(encoded) <= MAX_ERROR_LENGTH
            details["attributes"][name] = value if is_short else shortened(_text(value, str))
        elif remains := _remains_of(value):
            details["objects"][name] = remains
    if isinstance(error, ExceptionGroup):
        members = error.exceptions[:_MOST_ITEMS] if depth < _MOST_NESTING else ()
        details["members"] = [describe(each, depth + 1) for each in members]
    if _name_of(kind) == _VALIDATION_ERROR:
        details["validation"] = _validation_of(error)
    details = {name: value for name, value in details.items() if value}
    if vars(builtins).get(kind.__name__) is kind and _is_ordinary(kind) and not details:
        return record
    bases = [_name_of(each) for each in kind.__mro__[1:] if issubclass(each, Exception)]
    return record | {DETAILS: details | {"text": shortened(_text(error, str)), "bases": bases}}


def short_arguments(args: Sequence[object]) -> list[object]:
    """Truncate an exception's long arguments. Their number is kept unless there are very many."""
    short = [x if len(_as_json(x) or "") <= MAX_ERROR_LENGTH else shortened(str(x)) for x in args]
    return short if len(short) <= _MOST_ITEMS else [shortened(str(short))]


def rebuild(record: Decoded) -> Exception:
    """Return the exception that `describe`, or Celery, has recorded.

    If this process has not loaded its class, it gets one with the same name and known bases.
    """
    module, name, args = record.get("exc_module"), record["exc_type"], record.get("exc_message", ())
    args, details = tuple(args) if isinstance(args, list | tuple) else (args,), record.get(DETAILS)
    kind = _find(module, name)
    if kind is None:
        bases = (_find(*base) for base in (details or {}).get("bases", ()))
        kind = _subclass(next(filter(None, bases), Exception), module, name, {})
    with suppress(Exception):  # whatever a user's class raises, an error must come of it
        if details is not None:
            return _from_details(kind, args, details)
        if (error := kind(*args)).args == args:
            return error
    with suppress(Exception):
        return _without_constructor(kind, args)
    return _subclass(Exception, module, name, {})(*args)


def _from_details(kind: type[Exception], args: tuple[object, ...], details: Decoded) -> Exception:
    if "validation" in details and _name_of(kind) == _VALIDATION_ERROR:
        return _validation_error(kind, **details["validation"])
    if issubclass(kind, ExceptionGroup):
        args = args[0], [rebuild(member) for member in details["members"]]
    objects = {name: _Remains(**x) for name, x in details.get("objects", {}).items()}
    given = objects | details.get("attributes", {})
    attributes = {name: value for name, value in given.items() if _is_data(kind, name)}
    if issubclass(kind, SyntaxError) and not _is_printable_place(args, attributes):
        args, attributes = (str(args[0]) if args else "",), {}
    error, text = _without_constructor(kind, args), details.get("text")
    overrides = _set_attributes(error, attributes)
    if (
        isinstance(text, str) and _text(error, str) != text
    ):  # the message comes from something that is not JSON
        overrides["__str__"] = lambda _: text
    if overrides:
        error = _without_constructor(_subclass(kind, *_name_of(kind), overrides), args)
        _set_attributes(error, attributes)
    return error


def _is_printable_place(args: tuple[object, ...], attributes: Decoded) -> bool:
    """A traceback draws a `SyntaxError`'s place, and trusts its fields' types and sizes."""
    names = ("filename", "lineno", "offset", "text", "end_lineno", "end_offset")
    place = args[1] if len(args) > 1 else ()
    if not isinstance(place, list | tuple) or len(args) > 2:
        return False
    return all(
        isinstance(value, str)
        if name in ("filename", "text")
        else type(value) is int and -1 <= value <= MAX_ERROR_LENGTH
        for name, value in (*zip(names, place, strict=False), *attributes.items())
        if name in names and value is not None
    )


def _without_constructor(kind: type[Exception], args: tuple[object, ...]) -> Exception:
    built_in: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    try:
        error: Exception = built_in.__new__(kind, *args)
    except TypeError:  # an extension module's class
        error = kind.__new__(kind, *args)
    with suppress(TypeError):
        built_in.__init__(error, *args)
    error.args = args
    return error


def _set_attributes(error: Exception, attributes: Decoded) -> Decoded:
    """Return those that are read-only, such as psycopg2's `pgcode`, and still differ."""
    read_only = {}
    for name, value in attributes.items():
        if not isinstance(member := getattr(type(error), name, None), MemberDescriptorType):
            vars(error)[name] = value
        elif getattr(error, name, ...) != value:
            try:
                member.__set__(error, value)
            except (AttributeError, TypeError):
                read_only[name] = value
    return read_only


def _attributes_of(error: BaseException) -> Iterator[tuple[str, object]]:
    yield from ((k, v) for k, v in vars(error).items() if _is_data(type(error), k))
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType) and _is_data(kind, name):
                value = getattr(error, name, ...)
                # A built-in member reads as None when it is not set.
                if value is not ... and not (value is None and kind.__module__ == "builtins"):
                    yield name, value


def _is_data(kind: type, name: str) -> bool:
    return not (name.startswith("__") or callable(getattr(kind, name, None)))


def _remains_of(value: object) -> Decoded:
    """Keep the numbers of an attribute that is not JSON. Of an HTTP response, keep more."""
    fields = {} if callable(value) else getattr(value, "__dict__", {})
    numbers = [(k, v) for k, v in fields.items() if isinstance(v, int | float) and k[:1] != "_"]
    kept: Decoded = dict(numbers[:_MOST_ITEMS])
    if "status_code" in kept and isinstance(headers := fields.get("headers"), Mapping):
        kept["headers"] = {str(k): str(v) for k, v in headers.items() if "cookie" not in k.lower()}
        # Both httpx and requests have the body here, once it has been read.
        body = fields.get("_content") or fields.get("text")
        if isinstance(body, bytes | str):
            kept["text"] = shortened(
                body if isinstance(body, str) else body.decode(errors="replace")
            )
    return kept


class _Remains(SimpleNamespace):
    def __init__(self, **kept: Any) -> None:
        headers = {"headers": CaseInsensitiveDict(kept["headers"])} if "headers" in kept else {}
        super().__init__(**kept | headers)

    def json(self) -> Any:
        return json.loads(self.text)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{name!r} was not saved with this error, which has only {', '.join(vars(self))}; "
            "read it inside the step, and return it or raise an error of your own"
        )


def is_cancellation(record: str | None) -> bool:
    """Say whether a saved error is asyncio's `CancelledError`."""
    error = json.loads(record)["result"] if record and "CancelledError" in record else {}
    name = error.get("exc_module"), error.get("exc_type")
    return name == _name_of(asyncio.CancelledError)


def _validation_of(error: Any) -> Decoded:
    """Describe pydantic's `ValidationError`, which has neither arguments nor attributes."""
    hide_input = "input_value=" not in str(error)
    lines = json.loads(error.json(include_url=False, include_input=not hide_input))[:_MOST_ITEMS]
    for line in lines:
        [line["input"]] = short_arguments([line.get("input")])
    return {"title": error.title, "lines": lines, "hide_input": hide_input}


def _validation_error(kind: Any, title: str, lines: list[Decoded], hide_input: bool) -> Exception:
    def rebuilt(line: Decoded) -> Decoded:
        line = line | {"loc": tuple(line["loc"])}
        with suppress(KeyError, TypeError):
            if kind.from_exception_data(title, [line]).errors()[0]["msg"] == line["msg"]:
                return line
        custom = sys.modules[kind.__module__].PydanticCustomError
        return line | {"type": custom(line["type"], line["msg"], line.get("ctx"))}

    error: Exception = kind.from_exception_data(title, [*map(rebuilt, lines)], "python", hide_input)
    return error


def _find(module: str | None, name: str) -> type[Exception] | None:
    found: object = sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if "<locals>" in name:
        found = next((x for x in _subclasses_of(Exception) if _name_of(x) == (module, name)), None)
    return found if isinstance(found, type) and _is_ordinary(found) else None


def _subclasses_of(kind: type) -> Iterator[type]:
    """Yield the latest first, since a function defines its local classes anew at each call."""
    subclasses: list[type] = type.__subclasses__(kind)
    for each in reversed(subclasses):
        if "_is_stand_in" not in vars(each):
            yield each
            yield from _subclasses_of(each)


def _is_ordinary(kind: type) -> bool:
    acted_on = TaskPredicate | DatabaseUnavailable | MemoryError
    return issubclass(kind, Exception) and not issubclass(kind, acted_on)


def _subclass(base: type, module: str | None, name: str, body: Decoded) -> type[Exception]:
    names = {"__module__": module or __name__, "__qualname__": name, "_is_stand_in": True}
    try:
        return type(name.rpartition(".")[2], (base,), body | names)
    except (TypeError, ValueError):  # a final class, or a name that no class can have
        return type("Exception", (Exception,), body)


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _as_json(value: object) -> str | None:
    with suppress(PayloadError):
        return to_json(value, "")
    return None


def _text(value: object, convert: Any) -> str:
    with suppress(Exception):
        return str(convert(value))
    return f"<{type(value).__name__}>"
