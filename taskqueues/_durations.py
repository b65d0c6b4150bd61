"""Durations, which callers give as seconds or as a `timedelta`."""

from datetime import timedelta

from taskqueues._text import show
from taskqueues.errors import TaskQueuesError

Duration = float | timedelta

DAY = 86_400
CENTURY = 36_500 * DAY


def to_seconds(value: object, name: str, *, least: float = 0, most: float = CENTURY) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TaskQueuesError(f"{name} is {show(value)}; give seconds or a timedelta")
    if not least <= seconds <= most:  # NaN fails this too
        raise TaskQueuesError(
            f"{name} is {show(value)}; give between {least:.12g} and {most:.12g} seconds"
        )
    return float(seconds)
