"""`Limit`: how many jobs may run at once, and how often they may start.

A rate is enforced with a token bucket. `store/flow_control/` does the enforcing.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.model.batching import Batching
from taskqueues.model.parsing.durations import DAY, parse_duration, to_seconds
from taskqueues.model.tags import check_word
from taskqueues.model.text import show

_MOST = 10**9
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_RATE = re.compile(rf"({_NUMBER})(?:/({_NUMBER})?([a-z]+))?")
_PERIODS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), DAY),
}
# The token bucket holds a little more than the burst: `_SLACK_SECONDS` worth of tokens, and at most
# `_MOST_SLACK` tokens. Otherwise a job that started slightly late would delay all later ones, and
# the real rate would fall below the limit. The extra is less than one token, so it never allows a
# larger burst.
_SLACK_SECONDS, _MOST_SLACK = 0.1, 0.5
# The longest allowed pause. A larger number is most likely a Unix time that was passed by mistake,
# and would pause the limit for decades.
_LONGEST_PAUSE = 366 * DAY


@dataclass(frozen=True)
class Limit:
    """A limit on concurrency or rate, shared by all workers and by all the tasks that name it.

    `rate` is a string like "100/m". With `per`, the limit applies separately to each value of that
    tag: `per="tenant"` gives each tenant its own. With `across_waits`, a job keeps its place in the
    limit from its first start until it ends, also while it waits and between its retries.
    """

    name: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: str | float | None = None
    burst: int | None = None
    per: str | None = None
    across_waits: bool = False

    def __post_init__(self) -> None:
        check_word(self.name, "a limit's name")
        if self.per is not None:
            check_word(self.per, f"limit {self.name!r}: per")
        for field in ("concurrency", "burst"):
            count = getattr(self, field)
            if count is not None and (type(count) is not int or not 1 <= count <= _MOST):
                raise self._refusal(
                    f"{field} is {show(count)}; give a whole number from 1 to {_MOST:,}"
                )
        if self._per_second is None and self.burst is not None:
            raise self._refusal("it has a burst but no rate; give rate= too")
        if self.rate is None and self.concurrency is None:
            raise self._refusal("it limits nothing; give concurrency= or rate=")
        if not isinstance(self.across_waits, bool):
            raise self._refusal(f"across_waits is {show(self.across_waits)}; give True or False")
        if self.across_waits and self.concurrency is None:
            raise self._refusal("across_waits keeps a place, but it has none; give concurrency=")

    @property
    def _per_second(self) -> float | None:
        if self.rate is None:
            return None
        is_number = isinstance(self.rate, int | float) and abs(self.rate) <= _MOST
        text = f"{self.rate:.12f}" if is_number and self.rate is not True else self.rate
        parts = _RATE.fullmatch("".join(text.lower().split())) if isinstance(text, str) else None
        period = parts and float(parts[2] or 1) * _PERIODS.get(parts[3] or "s", 0)
        if not (parts and period and 0 < float(parts[1]) / period <= _MOST):
            raise self._refusal(
                f"rate is {show(self.rate)}; write one above 0 like '10/s', '100/m' or '5/10m'"
            )
        return float(parts[1]) / period

    @property
    def _most_tokens(self) -> float | None:
        """The capacity of the token bucket, or None without a rate. Each start uses one token."""
        if (rate := self._per_second) is None:
            return None
        burst = self.burst or max(math.floor(rate / 10), 1)
        return burst + min(rate * _SLACK_SECONDS, _MOST_SLACK)

    @property
    def _as_columns(self) -> dict[str, float | None]:
        return {
            "concurrency": self.concurrency,
            "per_second": self._per_second,
            "most_tokens": self._most_tokens,
        }

    def _refusal(self, complaint: str) -> TaskQueuesError:
        return TaskQueuesError(f"limit {self.name!r}: {complaint}")


# The task name under which the app's default rules are stored. They apply to every task that
# declares no rules of its own.
ANY_TASK = ""


class TaskRules(NamedTuple):
    """What a task declares about when its jobs may run."""

    limits: tuple[Limit, ...] = ()
    fair_by: str | None = None
    batching: Batching | None = None
    deadline: float | None = None


def overridden(limit: Limit, overrides: Mapping[str, Any]) -> Limit:
    """Return the limit with an operator's overrides applied."""
    # An operator may have overridden the burst before a deploy removed the rate. A burst without a
    # rate is invalid, so ignore that override.
    has_rate = limit.rate is not None or "rate" in overrides
    return replace(limit, **{k: v for k, v in overrides.items() if has_rate or k != "burst"})


def seconds_to_pause(given: object, now: datetime) -> float:
    """Parse the length of a pause.

    It can be seconds, a timedelta, text like `10m`, or the value of a Retry-After header, which is
    either seconds or an HTTP date.
    """
    length = _length_in(given.strip(), now) if isinstance(given, str) else given
    return to_seconds(length, "the pause", most=_LONGEST_PAUSE)


def _length_in(text: str, now: datetime) -> float | timedelta:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    with suppress(TaskQueuesError):
        return parse_duration(text, "the pause")
    with suppress(ValueError, OverflowError):
        end = parsedate_to_datetime(text)
        return max((end.replace(tzinfo=end.tzinfo or UTC) - now).total_seconds(), 0)
    raise TaskQueuesError(
        f"the pause is {show(text)}; give seconds like 30, a duration like 10m, or an HTTP date"
    )
