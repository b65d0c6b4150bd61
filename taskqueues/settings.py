"""The library's settings. `docs/reference.md` says what each one does.

`lease_seconds` is `taskqueues_lease_seconds` in Celery's configuration, which wins, and
`TASKQUEUES_LEASE_SECONDS` in the environment.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self

from taskqueues._durations import DAY, to_seconds
from taskqueues._text import show
from taskqueues.errors import TaskQueuesError

_MAX_COUNT = 2**30
_MAY_BE_ZERO = {
    "keep_succeeded_seconds",
    "keep_unsuccessful_seconds",
    "queue_extension_seconds",
    "queue_grace_seconds",
    "queue_jitter_seconds",
    "rescan_seconds",
}


class _Configuration(Protocol):
    def get(self, key: str, /) -> Any: ...


@dataclass(frozen=True)
class Settings:
    database_url: str | None = field(default=None, repr=False)
    # Celery masks a setting in its reports only if the name holds a word such as "database".
    listen_database_url: str | None = field(default=None, repr=False)

    lease_seconds: float = 30
    max_lost_deliveries: int = 5
    max_payload_bytes: int = 2**20
    unknown_task_seconds: float = 3600

    presence_seconds: float = 10

    relay_poll_seconds: float = 0.5
    broker_window: int = 1000
    broker_audit_seconds: float = 2

    prune_seconds: float = 60
    keep_succeeded_seconds: float = DAY
    keep_unsuccessful_seconds: float = 14 * DAY

    bot_poll_seconds: float = 5
    bot_seen_seconds: float = 30
    bot_timeout_seconds: float = 600
    rescan_seconds: float = 1800
    first_poll_sets: int = 5000
    capacity_seconds: float = 75

    queue_jitter_seconds: float = 1800
    queue_extension_seconds: float = 4 * 3600
    queue_grace_seconds: float = 300
    tidy_seconds: float = 60

    cron_sweep_seconds: float = 60
    cursor_check_seconds: float = 60

    scan_page_size: int = 1000
    scan_concurrency: int = 4
    scan_deadline_seconds: float = 300

    @classmethod
    def load(cls, conf: _Configuration) -> Self:
        found: dict[str, Any] = {}
        for setting in fields(cls):
            source = f"taskqueues_{setting.name}"
            value = conf.get(source)
            if value is None:
                source = source.upper()
                value = os.environ.get(source, "").strip() or None
            if value is not None:
                found[setting.name] = _parse(setting.name, source, value)
        return cls(**found)


def _parse(name: str, source: str, value: object) -> object:
    if name.endswith("_url"):
        return value
    is_duration = name.endswith("_seconds")
    if isinstance(value, str):
        with suppress(ValueError):  # what stays a string is refused below
            value = float(value) if is_duration else int(value)
    if is_duration:
        return to_seconds(value, source, least=0 if name in _MAY_BE_ZERO else 0.001)
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _MAX_COUNT:
        raise TaskQueuesError(
            f"{source} is {show(value)}; give a whole number from 1 to {_MAX_COUNT}"
        )
    return value
