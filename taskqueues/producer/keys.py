"""Validating the options that deduplicate calls, such as `key` and `idempotency_key`."""

import hashlib
import json
from typing import NamedTuple
from uuid import UUID

from taskqueues.errors import TaskQueuesError
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.parsing.durations import to_seconds
from taskqueues.model.text import show
from taskqueues.producer.other_packages import tenants_schema

# Each of these options identifies one job, so it cannot be given to a canvas or to many jobs at
# once.
KEYS = ("key", "idempotency_key")
ON_KEY = ("keep", "sooner", "replace")


class OnlyMerging(str):
    """A key of the library's own, whose jobs need not run in order. See `behind.sql`."""


class Keys(NamedTuple):
    """The deduplication options, as the fields of `NewJob` that store them."""

    key_digest: str | None
    # None stands for "keep", which changes nothing in the waiting job.
    on_key: str | None
    max_delay: float | None
    idempotency_digest: str | None


def take_keys(task: str, options: Decoded) -> Keys:
    """Remove the keys, `on_key` and `max_delay` from the options, and return them."""
    # Ids repeat from schema to schema, and one tenant's call must not meet another's job.
    owner = [task, schema] if (schema := tenants_schema(options)) else [task]
    key, idempotency_key = (_digest(owner, name, options.pop(name, None)) for name in KEYS)
    on_key, max_delay = options.pop("on_key", None), options.pop("max_delay", None)
    if key and idempotency_key:
        raise TaskQueuesError(
            "both key= and idempotency_key= are given; give key= to merge calls while their job "
            "waits, or idempotency_key= to ignore repeats for as long as it is kept"
        )
    if on_key not in (None, *ON_KEY):
        raise TaskQueuesError(f"on_key is {show(on_key)}; give one of {ON_KEY}")
    if on_key not in (None, "keep") and key is None:
        remedy = "idempotency_key= never changes a job" if idempotency_key else "give key= too"
        raise TaskQueuesError(f"on_key={on_key!r} is given without a key; {remedy}")
    if max_delay is not None:
        if on_key != "replace":
            raise TaskQueuesError("max_delay= bounds a debounce; give key= and on_key='replace'")
        max_delay = to_seconds(max_delay, "max_delay")
    return Keys(key, None if on_key == "keep" else on_key, max_delay, idempotency_key)


def refuse_keys(options: Decoded) -> None:
    """Raise an error if a canvas, or a step of one, has a key.

    A workflow waits for the exact job ids that it has sent, so its jobs cannot be merged into
    others.
    """
    for name in KEYS:
        if options.get(name) is not None:
            raise TaskQueuesError(
                f"{name}= merges single jobs, not chains, groups or their steps; "
                "give it to a task that enqueues the canvas"
            )


def _digest(owner: list[str], option: str, key: object) -> str | None:
    if key is None:
        return None
    key = str(key) if type(key) is int or isinstance(key, UUID) else key
    if not isinstance(key, str) or not key:
        raise TaskQueuesError(
            f"{option} is {show(key)}; give a string that is not empty, an integer or a UUID"
        )
    prefix = "~" if isinstance(key, OnlyMerging) else ""
    return prefix + hashlib.sha256(json.dumps([*owner, key]).encode()).hexdigest()
