"""A job's *envelope*: the headers and properties of its Celery message, as they are stored.

The envelope omits the headers that have their default value, or that can be derived from the job's
id, task and body. So calls that differ only in their arguments have the same envelope.

`_implied` restores the omitted headers. Jobs that an earlier release stored depend on it, so what
it returns must not change.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from taskqueues.model.messages.payload import TYPE_MARKER, Decoded, from_json
from taskqueues.model.records import Payload

_PLAIN_BODY_BYTES = 400
_NO_ARGUMENTS = "[[],{},{}]"


class Call(NamedTuple):
    args: list[object]
    kwargs: Decoded
    # The fields from which Celery builds `self.request`.
    request: Decoded


def shorten(
    job_id: str,
    task: str,
    body: str,
    headers: Mapping[str, object],
    properties: Mapping[str, object],
) -> dict[str, Decoded]:
    """Return the envelope to store: the message without the values that can be derived."""
    implied = _implied(job_id, task, body)
    # A `before_task_publish` receiver may have removed a header. Store it as None, or `_implied`
    # would bring it back.
    given = dict.fromkeys(implied) | dict(headers)
    return {
        "headers": {
            name: value for name, value in given.items() if value != implied.get(name, ...)
        },
        "properties": {
            name: value
            for name, value in properties.items()
            if value and (name, value) != ("correlation_id", job_id)
        },
    }


def message_of(job: Payload) -> tuple[Decoded, Decoded]:
    """Rebuild the message's full headers and properties. This reverses `shorten`."""
    stored = from_json(job.envelope)
    implied = _implied(job.id, job.task, job.body)
    headers = {**implied, **stored["headers"], "id": job.id, "task": job.task}
    return headers, {"correlation_id": job.id, **stored["properties"]}


def call_of(job: Payload) -> Call:
    """Return the arguments and the request that a worker would decode from the job's message."""
    args, kwargs, embedded = from_json(job.body)
    implied = _implied(job.id, job.task, job.body, (args, kwargs))
    is_short = len(job.envelope) < _PLAIN_BODY_BYTES
    stored = (is_short and _decoded_if_flat(job.envelope)) or from_json(job.envelope)
    properties = {"correlation_id": job.id, **stored["properties"]}
    request = {**implied, **stored["headers"], **embedded, "id": job.id, "properties": properties}
    request["correlation_id"] = properties["correlation_id"]
    request["reply_to"] = properties.get("reply_to")
    return Call(args, kwargs, request)


@lru_cache(maxsize=256)
def _decoded_if_flat(envelope: str) -> Decoded | None:
    """Decode an envelope for many jobs to share, unless it has a value that a task could change."""
    stored: Decoded = from_json(envelope)
    values = (*stored["headers"].values(), *stored["properties"].values())
    return None if any(isinstance(value, list | dict) for value in values) else stored


def without_arguments(job: Payload) -> Payload:
    """Return a payload with the same headers, which is quick to decode and calls no user's code."""
    return job if is_short_and_plain(job.body) else job._replace(body=_NO_ARGUMENTS)


def is_short_and_plain(body: str) -> bool:
    """Return whether the body is short, plain JSON.

    If so, the `argsrepr` and `kwargsrepr` headers can be computed from it, and need not be stored.
    """
    return len(body) < _PLAIN_BODY_BYTES and TYPE_MARKER not in body


def _implied(
    job_id: str, task: str, body: str, arguments: tuple[list[object], Decoded] | None = None
) -> Decoded:
    headers: Decoded = {
        "lang": "py",
        "task": task,
        "id": job_id,
        "root_id": job_id,
        "retries": 0,
        "timelimit": [None, None],
        "replaced_task_nesting": 0,
        "stamps": {},
    }
    if is_short_and_plain(body):
        args, kwargs = arguments or json.loads(body)[:2]
        headers["argsrepr"], headers["kwargsrepr"] = repr(tuple(args)), repr(kwargs)
    return headers
