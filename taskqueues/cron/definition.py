"""A cron job's definition: validating what `app.crons.start` is given, and its stored form."""

import hashlib
import json
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Self

from celery import Signature
from kombu.utils.json import loads

from taskqueues.cron.machine import DISTANT_FUTURE
from taskqueues.cron.schedule import parse_schedule
from taskqueues.errors import TaskQueuesError
from taskqueues.model.messages.payload import Decoded, to_json
from taskqueues.model.parsing.durations import DAY, Duration, to_seconds
from taskqueues.model.text import show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.destination import (
    DESTINATION_OPTIONS,
    FALLBACK,
    Destination,
    add_own_dimensions_to_slices,
    default_destination,
    destination_in,
    find_task,
    own_refinements,
)
from taskqueues.producer.options import HANDED_DOWN, NO_SENDERS_TAGS
from taskqueues.producer.send import Producer, send_signature

CATCH_UP = ("latest", "all", "none")
OVERLAP = ("skip", "queue", "allow")

_REFINEMENTS = {"extra_dimensions", "resources", HANDED_DOWN["resources"]}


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
        cls,
        schedule: str,
        timezone: str,
        signature: str,
        catch_up: str,
        overlap: str,
        jitter: Duration,
    ) -> Self:
        parse_schedule(schedule, timezone)
        for name, value, choices in (
            ("catch_up", catch_up, CATCH_UP),
            ("overlap", overlap, OVERLAP),
        ):
            if value not in choices:
                raise TaskQueuesError(f"{name} is {show(value)}; give one of {choices}")
        schedule = " ".join(schedule.lower().split())
        seconds = to_seconds(jitter, "jitter", most=DAY)
        return cls(schedule, timezone, signature, catch_up, overlap, seconds)

    @property
    def call(self) -> Decoded:
        call: Decoded = loads(self.signature)
        return call

    def delay(self, name: str) -> timedelta:
        """Return this job's jitter: how long after each slot it runs.

        The delay comes from a hash of the name, so it is the same for every slot.
        """
        share = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
        return timedelta(seconds=self.jitter * share)


@dataclass(frozen=True)
class StoredCron(Definition):
    """A whole row of `crons`."""

    name: str
    enabled: bool
    generation: int
    last_rewind: datetime | None
    tick_at: datetime | None
    tick_nonce: int | None
    failures: int

    @property
    def definition(self) -> Definition:
        return Definition(**{field.name: getattr(self, field.name) for field in fields(Definition)})

    @property
    def next_at(self) -> datetime | None:
        if self.tick_at is None or self.tick_at == DISTANT_FUTURE:
            return None
        return self.tick_at + self.delay(self.name)


def stored_signature(
    producer: Producer, signature: Signature, destination: Destination, more: Decoded
) -> str:
    """Validate the task call that each run makes, and return it as JSON for storing.

    `destination` and `more` are the routing and the other options that were passed to `start`. They
    override the signature's own.
    """
    if not isinstance(signature, Signature) or signature.subtask_type:
        raise TaskQueuesError(
            f"the signature is {show(signature)}; give one task's, as task.s(...), "
            "and let that task enqueue any chain or group"
        )
    for option in ("task_id", "key", "eta"):
        if signature.options.get(option) is not None:
            raise TaskQueuesError(f"the signature sets {option}, which each run has of its own")
    if signature.options.get("idempotency_key") is not None:
        raise TaskQueuesError(
            "the signature sets idempotency_key, so only its first run would be added; "
            "leave it out, since each slot runs at most once"
        )
    options = {k: v for k, v in signature.options.items() if k not in DESTINATION_OPTIONS}
    options.update(destination or destination_in(signature.options))
    options.update((name, value) for name, value in more.items() if value is not None)
    # A system worker enqueues the runs, and it may not have imported the task. So store the task's
    # default routing and options now.
    options[FALLBACK] = default_destination(producer.app, signature.task, signature.kwargs)
    add_own_dimensions_to_slices(producer.app, signature.task, options, signature.kwargs)
    task = find_task(producer.app, signature.task)
    options.update(own_refinements(task))
    routed = options[FALLBACK] or destination_in(options) or options.keys() & _REFINEMENTS
    inherited = ["priority", "expires", "time_limit", "soft_time_limit"]
    if not routed:
        inherited.append("queue")
    for name in inherited:
        if isinstance(default := getattr(task, name, None), str | int | float):
            options.setdefault(name, default)
    # A dry run, to report bad arguments or options now. The collector is thrown away, so no job is
    # written.
    with collecting(Collector(producer.db.url, transactional=True)):
        send_signature(signature.replace(options=options), {NO_SENDERS_TAGS: True})
    call = {"task": signature.task, "args": signature.args, "kwargs": signature.kwargs}
    encoded = to_json({**call, "options": options}, "the signature")
    return json.dumps(json.loads(encoded), sort_keys=True)
