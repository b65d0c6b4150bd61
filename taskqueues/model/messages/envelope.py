"""A message's headers and properties, as a row stores them.

It leaves out whatever follows from the job's id, task and body, so calls that differ only in their
arguments have the same envelope. Waiting jobs rely on what `_implied` returns, so none of that may
change.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from taskqueues.model.messages.payload import TYPE_MARKER, Decoded, from_json
from taskqueues.model.records import Payload

# A property that asks the relay for a `task-sent` event. It is not published.
SENT_EVENT = "taskqueues_sent_event"

_PLAIN_BODY_BYTES = 400


class Call(NamedTuple):
    args: list[object]
    kwargs: Decoded
    # What Celery makes `self.request` of.
    request: Decoded


def shorten(
    job_id: str,
    task: str,
    body: str,
    headers: Mapping[str, object],
    properties: Mapping[str, object],
) -> dict[str, Decoded]:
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


def message_of(job: Payload) -> tuple[Decoded, Decoded]:
    """Return the whole headers and properties."""
    stored = from_json(job.envelope)
    implied = _implied(job.id, job.task, job.body)
    headers = {**implied, **stored["headers"], "id": job.id, "task": job.task}
    return headers, {"correlation_id": job.id, **stored["properties"]}


def call_of(job: Payload) -> Call:
    """Return what a worker would have made of the job's own message."""
    args, kwargs, embedded = from_json(job.body)
    implied = _implied(job.id, job.task, job.body, (args, kwargs))
    headers = from_json(job.envelope)["headers"]
    return Call(args, kwargs, {**implied, **headers, **embedded, "id": job.id})


def shows_itself(body: str) -> bool:
    """Say whether the arguments are few and plain enough to be shown from the body."""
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
    if shows_itself(body):
        args, kwargs = arguments or json.loads(body)[:2]
        headers["argsrepr"], headers["kwargsrepr"] = repr(tuple(args)), repr(kwargs)
    return headers
