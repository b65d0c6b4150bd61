"""Formatting values for people, in a terminal or on a dashboard page."""

from collections.abc import Mapping
from datetime import UTC, datetime

from taskqueues.model.comparisons import typed
from taskqueues.model.text import printable


def display(name: str, value: object) -> str:
    """Format a field's value as one line without control characters.

    If the field's `name` ends in `_seconds`, a number is shown as a duration.
    """
    if value is None or value == "":
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return duration(value) if name.endswith("_seconds") else f"{value:,}"
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    if isinstance(value, Mapping):
        return spelled(value)
    if isinstance(value, list):
        return ", ".join(display("", item) for item in value) or "-"
    return printable(str(value))


def spelled(pairs: Mapping[str, object]) -> str:
    return printable(" ".join(pairs_of(pairs))) or "-"


def pairs_of(pairs: Mapping[str, object]) -> list[str]:
    """Format dimensions or tags as `key=value` strings, with `id` and `pool` first."""
    keys = sorted(pairs, key=lambda key: (key not in ("id", "pool"), key))
    lists = {key: each if isinstance(each, list) else [each] for key, each in pairs.items()}
    return [typed(key, value) for key in keys for value in lists[key]]


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    if day:
        return f"{day}d {hour}h"
    if hour:
        return f"{hour}h {minute}m"
    return f"{minute}m {second}s" if minute else f"{second}s"


def precise_duration(seconds: float) -> str:
    """As `duration`, but keep two digits of one that is under ten seconds."""
    if seconds < 0.995:
        return f"{float(f'{seconds * 1000:.2g}'):g}ms" if seconds >= 0.001 else "<1ms"
    return f"{seconds:.2g}s" if seconds < 9.95 else duration(seconds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
