"""Parsing and validating durations and points in time."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show

Duration = float | timedelta

DAY = 86_400
CENTURY = 36_500 * DAY

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ms|[smhd])"


def to_seconds(value: object, name: str, *, least: float = 0, most: float = CENTURY) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TaskQueuesError(f"{name} is {show(value)}; give seconds or a timedelta")
    if not least <= seconds <= most:  # NaN fails this too
        raise TaskQueuesError(
            f"{name} is {show(value)}; give between {least:.12g} and {most:.12g} seconds"
        )
    return float(seconds)


def parse_duration(text: str, name: str) -> timedelta:
    """Read text such as `90s`, `1h30m`, `1.5h`, `500ms` or `30d`."""
    parts = "".join(text.lower().split())
    if not re.fullmatch(f"(?:{_PART})+", parts):
        raise TaskQueuesError(f"{name} is {show(text)}; write it like 500ms, 90s, 1h30m or 30d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, parts))
    return timedelta(seconds=to_seconds(seconds, name))


def parse_when(text: str, name: str) -> datetime | timedelta:
    """Parse either an age, such as `2h`, or an ISO 8601 time. The default time zone is UTC."""
    with suppress(TaskQueuesError):
        return parse_duration(text, name)
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise TaskQueuesError(
            f"{name} is {show(text)}; write how long ago, like 2h, or a time like 2030-01-31T08:00Z"
        ) from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def check_moment(value: object, name: str) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None or not 1 < value.year < 9000:
        raise TaskQueuesError(f"{name} is {show(value)}; give a datetime with a time zone")
    return value.astimezone(UTC)
