"""Turning arguments and results into JSON that every worker can read back."""

import json
import re
from itertools import accumulate
from typing import Any

from kombu.exceptions import EncodeError
from kombu.utils.json import JSONEncoder, loads

from taskqueues.errors import TaskQueuesError, stored_under
from taskqueues.model.text import first_line

# A mapping whose values are the user's or Celery's own, such as a message's headers.
Decoded = dict[str, Any]

# Python decodes deeper JSON than it can pickle for a pool process, and how much deeper depends on
# the stack. A fixed limit makes the producer refuse what would otherwise crash a worker.
MAX_DEPTH = 100

# What reading a damaged row or message can raise.
GARBLED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

# How kombu marks a date, a UUID and the like.
TYPE_MARKER = '"__type__"'

_encode = JSONEncoder(separators=(",", ":")).encode
_ESCAPE = re.compile(r"\\.")
_STRING = re.compile(r'"[^"]*"')
_BRACKET = re.compile(r"[][{}]")


@stored_under("taskqueues.messages.payload")
class PayloadError(TaskQueuesError, EncodeError):  # type: ignore[misc]
    """Also kombu's error, so that Celery fails a task whose result or next step is refused."""


def to_json(
    value: object, what: str, max_bytes: int | None = None, setting: str = "MAX_PAYLOAD_BYTES"
) -> str:
    """Return ASCII-only JSON, in which NUL and lone surrogates are safe in any database."""
    try:
        encoded: str = _encode(value)
        if TYPE_MARKER in encoded:  # a user's mapping can look like one of kombu's type markers
            loads(encoded)
    except RecursionError:
        raise _too_deep(what) from None
    except (TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise PayloadError(
            f"{what} cannot be serialised as JSON ({first_line(error)}); use plain data"
        ) from error
    if max_bytes is not None and len(encoded) > max_bytes:
        raise PayloadError(
            f"{what} would take {len(encoded):,} bytes, over the limit of {max_bytes:,}; "
            f"pass a reference to the data, or raise TASKQUEUES_{setting}"
        )
    if encoded.count("[") + encoded.count("{") > MAX_DEPTH and depth_of(encoded) > MAX_DEPTH:
        raise _too_deep(what)
    return encoded


def from_json(encoded: str) -> Any:
    # kombu's hook costs more than the parsing, and only its type markers need it.
    return loads(encoded) if TYPE_MARKER in encoded else json.loads(encoded)


def depth_of(encoded: str) -> int:
    brackets = _BRACKET.findall(_STRING.sub("", _ESCAPE.sub("", encoded)))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)


def _too_deep(what: str) -> PayloadError:
    return PayloadError(f"{what} would be nested over {MAX_DEPTH} levels deep; flatten the data")
