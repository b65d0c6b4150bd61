"""Parses the fields of a cron expression, with the same rules as LUCI Scheduler."""

import re
from dataclasses import dataclass

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_TERM = re.compile(r"(?:[*?]|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]+))?", re.ASCII)
_LAST_OR_NTH = re.compile(r"(?P<day>[0-9]+|[a-z]+)(?:l|#(?P<nth>[0-9]+))")


@dataclass(frozen=True)
class _Field:
    name: str
    least: int
    most: int
    words: str = ""

    def number(self, text: str) -> int | None:
        if text.isascii() and text.isdigit():
            most = 7 if self is _WEEKDAY else self.most
            return int(text) if self.least <= int(text) <= most else None
        for number, word in enumerate(self.words.split(), self.least):
            if text in (word, word[:3]):
                return number
        return None

    def refusal(self, term: str, complaint: str) -> TaskQueuesError:
        return TaskQueuesError(f"the {self.name} field has {show(term)}{complaint}")


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day", 1, 31)
_MONTH = _Field("month", 1, 12, _MONTHS)
_WEEKDAY = _Field("weekday", 0, 6, _WEEKDAYS)
_YEAR = _Field("year", 1970, 2099)
_FIELDS = (_SECOND, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY, _YEAR)


@dataclass(frozen=True)
class Fields:
    # Each of the seven fields by name, as it was written.
    written: dict[str, str]
    # The first six fields, with ranges and steps expanded to lists such as "0,15,30,45". That is
    # the only form that cronsim interprets exactly as we do.
    lists: str
    years: list[int]
    # If the weekday field starts with `+`, the weekdays that must match in addition to the day of
    # the month. `lists` then has `*` for the weekday.
    also_weekdays: frozenset[int] | None = None

    @property
    def has_fixed_time(self) -> bool:
        """True if neither the minute nor the hour is a wildcard. See `wallclock.py` for why."""
        return not any(self.written[name].startswith(("*", "?")) for name in ("minute", "hour"))


def read_fields(parts: list[str]) -> Fields:
    """Parse an expression that has been lower-cased and split on whitespace."""
    if len(parts) < 5 or any(extra != "*" for extra in parts[7:]):
        raise TaskQueuesError(
            f"it has {len(parts)} fields; give 5 (minute hour day month weekday), "
            "6 (and the year) or 7 (and the second first)"
        )
    if parts[5:] == ["?"]:  # a Quartz expression, whose sixth field is the weekday
        raise _YEAR.refusal("?", "; give * or years")
    seven = parts[:7] if len(parts) >= 7 else ["0", *parts, "*"][:7]
    written = {field.name: text for field, text in zip(_FIELDS, seven, strict=True)}
    needs_both_days, seven[5] = seven[5].startswith("+"), seven[5].removeprefix("+")
    values = [_read(field, text) for field, text in zip(_FIELDS, seven, strict=True)]
    # Keep wildcards as `*`. cronsim only treats a day field as unrestricted if it is a star, and
    # not if it lists every day.
    lists = ["*" if t in ("*", "?") else ",".join(v) for t, v in zip(seven, values, strict=True)]
    weekdays = None
    if needs_both_days:
        if not all(map(str.isdigit, values[5])):
            raise _WEEKDAY.refusal(written["weekday"], "; '+' takes only plain weekdays")
        weekdays, lists[5] = frozenset(map(int, values[5])), "*"
    return Fields(written, " ".join(lists[:6]), sorted(map(int, values[6])), weekdays)


def _read(field: _Field, text: str) -> list[str]:
    return sorted({value for term in text.split(",") for value in _read_term(field, term)})


def _read_term(field: _Field, term: str) -> list[str]:
    if field is _DAY and term in ("l", "lw"):
        return [term]
    if field is _DAY and re.fullmatch("[0-9]+w", term):
        raise field.refusal(term, "; 'nW', the nearest weekday, is not supported")
    if field is _WEEKDAY and (found := _LAST_OR_NTH.fullmatch(term)):
        day, nth = field.number(found["day"]), found["nth"]
        if day is None or (nth and not 1 <= int(nth) <= 5):
            raise field.refusal(term, "; give a weekday and then 'L', or '#1' to '#5'")
        return [f"{day % 7}#{int(nth)}" if nth else f"{day % 7}l"]

    found = _TERM.fullmatch(term)
    if not found:
        raise field.refusal(term, "; give *, n, a-b, */step, a/step or a-b/step")
    step = int(found["step"] or 1)
    if step == 0:
        raise field.refusal(term, "; a step is at least 1")
    first, last = _bounds(field, term, found)
    return [str(n % 7 if field is _WEEKDAY else n) for n in range(first, last + 1, step)]


def _bounds(field: _Field, term: str, found: re.Match[str]) -> tuple[int, int]:
    if found["first"] is None:
        return field.least, field.most
    first, last = field.number(found["first"]), field.number(found["last"] or found["first"])
    if first is None or last is None:
        most = 7 if field is _WEEKDAY else field.most
        names = ", or an English name" if field.words else ""
        raise field.refusal(term, f"; give {field.least} to {most}{names}")
    if field is _WEEKDAY:  # Sunday is 0 where a range starts, and 7 where it ends
        if first == 7:
            first, last = 0, last % 7
        elif last == 0 and first > 0:
            last = 7
    if found["step"] and not found["last"]:
        last = field.most
    if last < first:
        raise field.refusal(term, ", which runs backwards; write it as two ranges")
    return first, last
