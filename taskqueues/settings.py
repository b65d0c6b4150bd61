"""The library's settings. `docs/settings.md` says what each one does.

A field such as `lease_seconds` is read from `taskqueues_lease_seconds` in Celery's configuration.
If that is not set, it is read from the environment variable `TASKQUEUES_LEASE_SECONDS`.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Annotated, Protocol, Self, get_args

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import CENTURY, DAY, to_seconds
from taskqueues.model.tags import check_word
from taskqueues.model.text import show

_MAX_COUNT = 2**30


def _url(source: str, value: object) -> object:
    # A URL is not validated until the first connection is made.
    return value


def _seconds(source: str, value: object, least: float = 0.001) -> float:
    return to_seconds(_from_text(value, float), source, least=least)


def _count(source: str, value: object, least: int = 1) -> int:
    count = _from_text(value, int)
    if isinstance(count, bool) or not isinstance(count, int) or not least <= count <= _MAX_COUNT:
        raise TaskQueuesError(
            f"{source} is {show(count)}; give a whole number from {least} to {_MAX_COUNT}"
        )
    return count


def _flag(source: str, value: object) -> bool:
    word = str(value).lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise TaskQueuesError(f"{source} is {show(value)}; give true or false")
    return word in ("true", "1", "yes", "on")


def _tag(source: str, value: object) -> str:
    return check_word(value, source)


def _from_text(value: object, kind: Callable[[str], object]) -> object:
    if isinstance(value, str):
        # If the text cannot be parsed, return it unchanged, and the caller rejects it.
        with suppress(ValueError):
            return kind(value)
    return value


# Each of these types is annotated with the function that parses and validates such a setting.
Url = Annotated[str | None, _url]
Seconds = Annotated[float, _seconds]
SecondsOrZero = Annotated[float, partial(_seconds, least=0)]
Count = Annotated[int, _count]
Flag = Annotated[bool, _flag]
CountOrZero = Annotated[int, partial(_count, least=0)]
Tag = Annotated[str | None, _tag]


class _Configuration(Protocol):
    def get(self, key: str, default: object = None, /) -> object: ...


@dataclass(frozen=True)
class Settings:
    database_url: Url = field(default=None, repr=False)
    # Keep "database" in this name. Celery hides a setting's value in its reports only if the name
    # contains such a word.
    listen_database_url: Url = field(default=None, repr=False)
    gateway_url: Url = field(default=None, repr=False)
    token: Url = field(default=None, repr=False)
    allow_plain_http: Flag = False
    requests_per_token: Count = 5000

    lease_seconds: Seconds = 30
    max_lost_deliveries: Count = 5
    stop_grace_seconds: SecondsOrZero = 10
    max_payload_bytes: Count = 2**20
    max_result_bytes: Count = 128 * 2**20
    unknown_task_seconds: Seconds = 3600
    keep_logs: Flag = False

    asyncio_sessions: Count = 10
    asyncio_threads: Count = 8

    fair_by: Tag = None

    presence_seconds: Seconds = 10

    relay_poll_seconds: Seconds = 0.5
    broker_window: Count = 1000
    broker_audit_seconds: Seconds = 2

    history_seconds: Seconds = 30
    overdue_seconds: SecondsOrZero = DAY

    prune_seconds: Seconds = 60
    keep_succeeded_seconds: SecondsOrZero = DAY
    keep_unsuccessful_seconds: SecondsOrZero = 14 * DAY
    keep_events_seconds: SecondsOrZero = 14 * DAY

    bot_poll_seconds: Seconds = 5
    bot_seen_seconds: Seconds = 30
    bot_timeout_seconds: Seconds = 600
    rescan_seconds: SecondsOrZero = 1800
    first_poll_sets: Count = 5000
    capacity_seconds: Seconds = 75
    probation_after: CountOrZero = 5

    queue_jitter_seconds: SecondsOrZero = 1800
    queue_extension_seconds: SecondsOrZero = 4 * 3600
    queue_grace_seconds: SecondsOrZero = 300
    tidy_seconds: Seconds = 60

    cron_sweep_seconds: Seconds = 60
    cursor_check_seconds: Seconds = 60

    scan_page_size: Count = 1000
    scan_concurrency: Count = 4
    scan_deadline_seconds: Seconds = 300

    @property
    def bot_silent_seconds(self) -> float:
        """How long a bot can go unseen before it is assumed to have stopped polling."""
        return min(self.bot_seen_seconds + 3 * self.bot_poll_seconds, self.bot_timeout_seconds)

    @classmethod
    def load(cls, conf: _Configuration) -> Self:
        found = {}
        for setting in fields(cls):
            source = f"taskqueues_{setting.name}"
            value = conf.get(source)
            if value is None:
                source = source.upper()
                value = os.environ.get(source, "").strip() or None
            if value is not None:
                _, read = get_args(setting.type)
                found[setting.name] = read(source, value)
        if "keep_succeeded_seconds" not in found:
            keep = conf.get("result_expires", DAY)  # one day is also Celery's default
            found["keep_succeeded_seconds"] = seconds = _seconds("result_expires", keep or CENTURY)
            found.setdefault(
                "keep_unsuccessful_seconds", max(seconds, cls.keep_unsuccessful_seconds)
            )
        # The same app may also configure a database, for the machines that can reach it. A process
        # that has a gateway URL must not use that database.
        if "gateway_url" in found:
            found["database_url"] = None
        return cls(**found)


def gateway_url_in(conf: _Configuration) -> object:
    """Read only the gateway URL, without raising an error for any other invalid setting."""
    return (
        conf.get("taskqueues_gateway_url") or os.environ.get("TASKQUEUES_GATEWAY_URL", "").strip()
    )
