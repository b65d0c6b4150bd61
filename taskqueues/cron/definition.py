"""What a cron job is, as `start` is told and the table keeps it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, Self

from celery import Signature
from kombu.utils.json import loads

from taskqueues._durations import DAY, to_seconds
from taskqueues._text import show
from taskqueues.cron.schedule import parse_schedule
from taskqueues.errors import TaskQueuesError
from taskqueues.messages.payload import to_json
from taskqueues.parts import Outbox
from taskqueues.producer.collect import Batch, gathering
from taskqueues.producer.destination import (
    FALLBACK,
    PLACING_OPTIONS,
    default_placing,
    find_task,
    placing_in,
)
from taskqueues.producer.send import send_signature

CATCH_UP = ("latest", "all", "none")
OVERLAP = ("skip", "queue", "allow")


@dataclass(frozen=True)
class Definition:
    schedule: str
    timezone: str
    signature: str
    catch_up: str
    overlap: str
    jitter: float

    @classmethod
    def checked(
        cls, outbox: Outbox, signature: object, placing: Mapping[str, Any], **given: Any
    ) -> Self:
        parse_schedule(given["schedule"], given["timezone"])
        for name, choices in (("catch_up", CATCH_UP), ("overlap", OVERLAP)):
            if given[name] not in choices:
                raise TaskQueuesError(f"{name} is {show(given[name])}; give one of {choices}")
        given["schedule"] = " ".join(given["schedule"].lower().split())
        given["jitter"] = to_seconds(given["jitter"], "jitter", most=DAY)
        return cls(signature=_stored_signature(outbox, signature, placing), **given)

    @classmethod
    def of_row(cls, row: Any) -> Self:
        return cls(**{field.name: getattr(row, field.name) for field in fields(cls)})

    @property
    def call(self) -> dict[str, Any]:
        call: dict[str, Any] = loads(self.signature)
        return call

    def delay(self, name: str) -> timedelta:
        """Return how long after each slot this job runs. It is the same every time."""
        share = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
        return timedelta(seconds=self.jitter * share)


def _stored_signature(outbox: Outbox, signature: Any, placing: Mapping[str, Any]) -> str:
    if not isinstance(signature, Signature) or signature.subtask_type:
        raise TaskQueuesError(
            f"the signature is {show(signature)}; give one task's, as task.s(...), "
            "and let that task enqueue any chain or group"
        )
    for option in ("task_id", "key", "eta"):
        if signature.options.get(option) is not None:
            raise TaskQueuesError(f"the signature sets {option}, which each run has of its own")
    options = {k: v for k, v in signature.options.items() if k not in PLACING_OPTIONS}
    options.update(placing or placing_in(signature.options))
    # The system worker that enqueues the runs may not know the task.
    options[FALLBACK] = default_placing(outbox.app, signature.task, signature.kwargs)
    task = find_task(outbox.app, signature.task)
    routed = options[FALLBACK] or placing_in(options)
    for name in ("priority", "expires", "time_limit", "soft_time_limit", *["queue"] * (not routed)):
        if isinstance(default := getattr(task, name, None), str | int | float):
            options.setdefault(name, default)
    with gathering(Batch(outbox, transactional=True)):  # never written: it is sent to be checked
        send_signature(signature.replace(options=options), {})
    call = {"task": signature.task, "args": signature.args, "kwargs": signature.kwargs}
    encoded = to_json({**call, "options": options}, "the signature")
    return json.dumps(json.loads(encoded), sort_keys=True)
