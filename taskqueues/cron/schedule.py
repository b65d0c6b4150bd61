"""Parses schedules, and finds the next time at which one fires."""

import random
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from taskqueues.cron.dialects import advice_on
from taskqueues.cron.fields import Fields, read_fields
from taskqueues.cron.wallclock import next_match
from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import check_moment, parse_duration
from taskqueues.model.parsing.pairs import ambiguity_logger
from taskqueues.model.text import printable, show

_MAX_LENGTH = 1000
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "continuously": "with 0s interval",
}


class Schedule(ABC):
    def next(self, now: datetime, previous: datetime | None = None) -> datetime | None:
        """Return the next time in UTC, or None for never. `previous` is when the last run ended."""
        ended = None if previous is None else check_moment(previous, "previous")
        return self._next(check_moment(now, "now"), ended)

    @abstractmethod
    def _next(self, now: datetime, previous: datetime | None) -> datetime | None: ...

    @abstractmethod
    def _reading(self) -> str:
        """Describe in words how the schedule's text was understood."""


class Triggered(Schedule):
    """`triggered`: it never fires by itself."""

    def _next(self, now: datetime, previous: datetime | None) -> None:
        return None

    def _reading(self) -> str:
        return "never by itself; only when triggered"


@dataclass(frozen=True)
class Relative(Schedule):
    """`with 10m interval`: it fires a fixed time after the previous run ended."""

    interval: timedelta

    def _next(self, now: datetime, previous: datetime | None) -> datetime:
        if previous is None:
            return now + self.interval * random.random()
        return max(now, previous + self.interval)

    def _reading(self) -> str:
        return f"{self.interval} after the last run has ended"


@dataclass(frozen=True)
class Absolute(Schedule):
    """A cron expression in a time zone."""

    fields: Fields
    zone: tzinfo

    def _next(self, now: datetime, previous: datetime | None) -> datetime | None:
        return next_match(self.fields, self.zone, now)

    def _reading(self) -> str:
        written = self.fields.written
        reading = ", ".join(f"{name} {text}" for name, text in written.items())
        reading += f", in {self.zone}"
        if {written["day"], written["weekday"]} & {"*", "?"}:
            return reading
        both = "both the day and" if self.fields.also_weekdays else "the day or"
        return f"{reading}; {both} the weekday must match"


def parse_schedule(text: str, timezone: str = "UTC") -> Schedule:
    """Read a cron expression, `with 90s interval`, `continuously` or `triggered`."""
    zone = find_zone(timezone)
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise TaskQueuesError(f"schedule {show(text)} is not a string of {_MAX_LENGTH} or fewer")
    spelled = " ".join(text.lower().split())
    spelled = _SHORTHANDS.get(spelled, spelled)
    try:
        if spelled == "triggered":
            return Triggered()
        if found := re.fullmatch("with (.+) interval", spelled):
            return Relative(parse_duration(found[1], "the interval"))
        if not re.match(r"[0-9*?]", spelled):
            raise TaskQueuesError(
                "give a cron expression, 'with 10m interval', 'triggered' or one of "
                + ", ".join(map(repr, _SHORTHANDS))
            )
        return Absolute(read_fields(spelled.split()), zone)
    except TaskQueuesError as error:
        cause = printable(advice_on(text) or str(error))
        raise TaskQueuesError(f"schedule {show(text)} is not valid: {cause}") from None


def warn_if_never(name: str, text: str, timezone: str, now: datetime) -> None:
    """Warn about a valid cron expression that will never fire, such as one for February 30."""
    schedule = parse_schedule(text, timezone)
    if isinstance(schedule, Absolute) and schedule.next(now) is None:
        ambiguity_logger.warning(
            f"The cron job {show(name)} never fires: no time to come matches {show(text)}. "
            "Check its day, month and year, or write 'triggered' if that is what you mean."
        )


def find_zone(name: object) -> tzinfo:
    if name == "UTC":
        return UTC
    try:
        if isinstance(name, str):
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == str(name).strip().lower():
                return ZoneInfo(known)
    raise TaskQueuesError(f"timezone {show(name)} is unknown; give one such as 'Europe/Berlin'")
