"""A message's headers and properties, as a row stores them.

Every change of state copies the row, so it leaves out whatever follows from the job's id, task and
body. Calls that differ only in their arguments then have the same envelope. Rows that are waiting
rely on what `_implied` returns, so none of that may change.
"""

import json
from collections.abc import Mapping
from typing import Any

from taskqueues.messages.payload import TYPE_MARKER, from_json

_PLAIN_BODY_BYTES = 400


def shorten(
    job_id: str, task: str, body: str, headers: Mapping[str, Any], properties: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    implied = _implied(job_id, task, body)
    # One that a signal's receiver has removed must not come back.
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


def message_of(job_id: str, task: str, envelope: str, body: str) -> tuple[dict[str, Any], Any]:
    """Return the whole headers and properties."""
    stored = from_json(envelope)
    implied = _implied(job_id, task, body)
    headers = {**implied, **stored["headers"], "id": job_id, "task": task}
    return headers, {"correlation_id": job_id, **stored["properties"]}


def stored_request(
    job_id: str, task: str, envelope: str, body: str
) -> tuple[Any, Any, dict[str, Any]]:
    """Return a row's arguments, and the request that its own message would have made."""
    args, kwargs, embedded = decoded = from_json(body)
    implied = _implied(job_id, task, body, decoded)
    return args, kwargs, {**implied, **from_json(envelope)["headers"], **embedded, "id": job_id}


def shows_itself(body: str) -> bool:
    """Say whether the arguments are few and plain enough to be shown from the body."""
    return len(body) < _PLAIN_BODY_BYTES and TYPE_MARKER not in body


def _implied(job_id: str, task: str, body: str, decoded: Any = None) -> dict[str, Any]:
    headers = {
        "lang": "py",
        "task": task,
        "id": job_id,
        "root_id": job_id,
        "retries": 0,
        "timelimit": [None, None],
        "replaced_task_nesting": 0,
        "stamps": {},
    }
    if shows_itself(body):
        args, kwargs, _ = decoded or json.loads(body)
        headers["argsrepr"], headers["kwargsrepr"] = repr(tuple(args)), repr(kwargs)
    return headers
