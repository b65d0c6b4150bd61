"""Helps users whose schedules were written for another system, such as Quartz, AWS or Jenkins.

It also converts Celery's `crontab` objects to our syntax.
"""

import re
from collections.abc import Collection

from celery.schedules import crontab

from taskqueues.cron.fields import read_fields
from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.pairs import ambiguity_logger

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Matches a weekday given as a number, but not a step (`/2`) or an ordinal (`#2`).
_NUMBERED_DAY = re.compile(r"(?<![/#0-9])[1-7](?![0-9])")
# Jenkins's `H` or `H(0-29)`, which picks a value by hashing the job's name.
_HASHED = re.compile(r"(?<![a-z])h(?:\((\d+)-(\d+)\))?(?=$|[/,])")


def advice_on(text: str) -> str | None:
    """If an invalid schedule is in another system's syntax, say which, and how to write it here."""
    spelled = " ".join(text.lower().split())
    parts = spelled.split()
    if found := re.fullmatch(r"(?i)\s*(?:CRON_)?TZ=(\S+)\s+(.+?)\s*", text):
        return (
            f"the zone is no part of the line here, as it is in cronie and Kubernetes; "
            f"write {found[2]!r} with timezone={found[1]!r}, or --timezone {found[1]}"
        )
    if found := re.fullmatch(r"rate\( ?(\d+) (minute|hour|day)s? ?\)", spelled):
        return f"that is AWS's spelling; {_interval(found[1] + found[2][0])}"
    if found := re.fullmatch(r"@every (.+)", spelled):
        return f"that is the spelling of Go's cron; {_interval(found[1])}"
    if (found := re.fullmatch(r"cron\((.+)\)", spelled)) and len(inner := found[1].split()) == 6:
        return f"that is AWS's spelling; write {_from_quartz(['0', *inner])!r}"
    if len(parts) == 5 and any(map(_HASHED.search, parts)):
        ours = " ".join(map(_unhashed, parts, "00110"))
        return f"H is Jenkins's spelling; write {ours!r}, and spread jobs out with jitter"
    if len(parts) == 6 and _is_valid(seven := [*parts, "*"]):
        ours = _from_quartz(seven) if "?" in parts[3::2] else " ".join(seven)
        renamed = " Quartz counts weekdays from Sunday as 1." if ours != " ".join(seven) else ""
        return (
            "Spring and Quartz put the second first, but here a sixth field is the year; "
            f"write seven: {ours!r}.{renamed}"
        ).rstrip(".")
    return None


def warn_of_doubts(text: str) -> None:
    """Warn if a valid schedule would mean something else in Quartz, Spring or AWS."""
    parts = text.lower().split()
    if len(parts) == 6 and _is_valid(seconds_first := [*parts, "*"]):
        year_last = " ".join(["0", *parts]).replace("?", "*")
        ambiguity_logger.warning(
            f"{text!r} is read as minute, hour, day, month, weekday and year; to say so, write "
            f"{year_last!r}. Spring and Quartz put the second first; for that, write "
            f"{' '.join(seconds_first)!r}."
        )
    if 5 <= len(parts) <= 7:
        seven = parts if len(parts) == 7 else ["0", *parts, "*"][:7]
        if seven[3] == "?" and _NUMBERED_DAY.search(seven[5]):
            ambiguity_logger.warning(
                f"In {text!r}, Sunday is 0 and Monday is 1. Quartz and AWS count from Sunday as 1; "
                f"for that, write {_from_quartz(seven)!r}."
            )


def text_of(schedule: crontab) -> str:
    """Convert a Celery `crontab` to a cron expression.

    If both the day of the month and the weekday are given, cron fires when either matches, but
    Celery only when both do. A `+` before the weekday asks for Celery's rule.
    """
    days, weekdays = _listed(schedule.day_of_month, 1, 31), _listed(schedule.day_of_week, 0, 6)
    minutes, hours = _listed(schedule.minute, 0, 59), _listed(schedule.hour, 0, 23)
    both = "" if "*" in (days, weekdays) else "+"
    return f"{minutes} {hours} {days} {_listed(schedule.month_of_year, 1, 12)} {both}{weekdays}"


def _listed(values: Collection[int], least: int, most: int) -> str:
    for step in range(1, (most - least) // 2 + 2):
        if set(values) == set(range(least, most + 1, step)):
            return "*" if step == 1 else f"*/{step}"
    return ",".join(map(str, sorted(values)))


def _interval(length: str) -> str:
    return f"write 'with {length} interval', which counts from the end of the last run"


def _from_quartz(seven: list[str]) -> str:
    weekday = _NUMBERED_DAY.sub(lambda number: _DAYS[int(number[0]) - 1], seven[5])
    return " ".join([*seven[:5], "sat" if weekday == "l" else weekday, seven[6]])


def _unhashed(field: str, least: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if field[found.end() :].startswith("/"):
            return f"{found[1]}-{found[2]}" if found[1] else "*"
        return found[1] or least

    return _HASHED.sub(plain, field)


def _is_valid(parts: list[str]) -> bool:
    try:
        read_fields(parts)
    except TaskQueuesError:
        return False
    return True
