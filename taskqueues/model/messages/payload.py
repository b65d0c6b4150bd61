"""Turning arguments and results into JSON that every worker can read back."""

import json
import re
from itertools import accumulate
from typing import Any

from kombu.exceptions import EncodeError
from kombu.utils.json import JSONEncoder, loads

from taskqueues.errors import GARBLED, TaskQueuesError, stored_under
from taskqueues.model.text import first_line

# A decoded JSON object whose contents are up to the user or to Celery, such as a message's headers.
Decoded = dict[str, Any]

# Python can decode JSON that is nested too deeply for it to pickle for a pool process, and the
# exact depth at which that fails depends on the stack. With a fixed limit, the producer rejects
# such arguments before they can crash a worker.
MAX_DEPTH = 100


# The key with which kombu marks a value that JSON lacks, such as a date or a UUID.
TYPE_MARKER = '"__type__"'

_encode = JSONEncoder(separators=(",", ":")).encode
_ESCAPE = re.compile(r"\\.")
_STRING = re.compile(r'"[^"]*"')
_BRACKET = re.compile(r"[][{}]")


@stored_under("taskqueues.messages.payload")
class PayloadError(TaskQueuesError, EncodeError):  # type: ignore[misc]
    """Arguments or a result cannot be stored as JSON.

    It is also kombu's `EncodeError`, so that Celery fails the task if its result, or the arguments
    of its next step, are rejected.
    """


def to_json(
    value: object, what: str, max_bytes: int | None = None, setting: str = "MAX_PAYLOAD_BYTES"
) -> str:
    """Encode `value`, or raise a `PayloadError` whose message calls it `what`.

    The JSON is pure ASCII, with NUL and lone surrogates escaped, so any database can store it.
    """
    try:
        encoded: str = _encode(value)
        if TYPE_MARKER in encoded:  # a user's mapping can look like one of kombu's type markers
            loads(encoded)
    except RecursionError:
        raise _too_deep(what) from None
    except Exception as error:  # kombu's decoders, and users' encoders, can raise anything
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
    # kombu's `loads` calls a hook for each object, which takes longer than the parsing itself. The
    # hook is needed only if there is a type marker.
    if TYPE_MARKER not in encoded:
        return json.loads(encoded)
    try:
        return loads(encoded)
    except GARBLED:
        raise
    except Exception as error:  # a decoder from `register_type` can raise anything
        raise ValueError(f"a value cannot be decoded: {error!r}") from error


def depth_of(encoded: str) -> int:
    brackets = _BRACKET.findall(_STRING.sub("", _ESCAPE.sub("", encoded)))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)


def _too_deep(what: str) -> PayloadError:
    return PayloadError(f"{what} would be nested over {MAX_DEPTH} levels deep; flatten the data")
