"""A period's history by task, queue or pool, and how it differs from an earlier period's."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import duration, precise_duration
from taskqueues.model.histogram import Histogram
from taskqueues.model.parsing.durations import DAY
from taskqueues.settings import Settings
from taskqueues.store.stats import read
from taskqueues.store.stats.read import Figures, Period
from taskqueues.store.stats.tables import KEPT

# These are added to both sides of a ratio, so that a change among tiny figures does not stand out.
_SMALL_RUN, _SMALL_WAIT, _SMALL_SHARE, _FEW_JOBS = 0.05, 1, 0.02, 10
_LEAST_FACTOR = 1.5
# A change for the better, or in the number of jobs, counts for this much of one for the worse.
_LESSER = 0.4


class Change(NamedTuple):
    # 0 for none. One for the worse by a factor of e is 1.
    size: float = 0
    text: str | None = None
    is_worse: bool = False


@dataclass(frozen=True)
class Trend:
    name: str
    now: Figures
    # None if there is no comparison, or no history for its period.
    before: Figures | None
    change: Change

    @property
    def label(self) -> str:
        return self.now.label or (self.before and self.before.label) or self.name

    def as_json(self) -> dict[str, object]:
        compared = {"before": self.before and _as_json(self.before), "change": self.change.text}
        return {"name": self.name, "label": self.label, **_as_json(self.now), **compared}


def trends(
    sql: Sql, kind: str, now: datetime, seconds: float, compare: float = 0, only: str | None = None
) -> list[Trend]:
    """Return a row for each name, those that have changed most first, and then the longest waits.

    The period is the last `seconds`. With `compare`, the earlier one is that many seconds before.
    """
    if seconds <= 0 or seconds + compare > KEPT[DAY]:
        raise TaskQueuesError(f"history is kept for {duration(KEPT[DAY])}; choose a period in that")
    period, earlier = Period.of(now, seconds), Period.of(now, seconds, compare)
    names = None if only is None else [only]
    current = read.by_name(sql, kind, period, names)
    before = read.by_name(sql, kind, earlier, names) if compare else {}
    scale, found = period.seconds / earlier.seconds, []
    for name in current.keys() | before.keys():
        its, old = current.get(name, Figures()), before.get(name, Figures()) if before else None
        found.append(Trend(name, its, old, _change(its, old, scale) if old else Change()))
    return sorted(found, key=lambda x: (-x.change.size, -_wait(x.now), x.name))


def lateness(sql: Sql, settings: Settings, now: datetime) -> str | None:
    """Return a sentence if the history is not being kept up."""
    needs = "That needs beat, a relay and a worker of the queue taskqueues-system."
    if (until := read.recorded_until(sql)) is None:
        return f"No history has been recorded yet. {needs}"
    if (behind := (now - until).total_seconds()) > 4 * settings.history_seconds + 60:
        return f"No history has been recorded for {duration(behind)}. {needs}"
    return None


def _is_starved(figures: Figures) -> bool:
    """A job that has not started is in no histogram, and may have waited the longest."""
    return figures.oldest_wait > figures.waits.longest


def _wait(figures: Figures) -> float:
    return figures.oldest_wait if _is_starved(figures) else figures.waits.percentile(95) or 0


def _change(now: Figures, before: Figures, scale: float) -> Change:
    """Return the largest change. `scale` is the length of now's period over that of before's."""
    found = [Change()]

    def compare(new: float, old: float, small: float, text: str, *, can_worsen: bool) -> None:
        size = math.log((new + small) / (old + small))
        if abs(size) >= math.log(_LEAST_FACTOR):
            is_worse = can_worsen and size > 0
            found.append(Change(abs(size) * (1 if is_worse else _LESSER), text, is_worse))

    def compare_times(what: str, new: float | None, old: float | None, small: float) -> None:
        if new is not None and old is not None:
            text = f"{what} {precise_duration(new)}, was {precise_duration(old) if old else 'none'}"
            compare(new, old, small, text, can_worsen=True)

    compare_times("median run", now.runs.percentile(50), before.runs.percentile(50), _SMALL_RUN)
    compare_times("95% run", now.runs.percentile(95), before.runs.percentile(95), _SMALL_RUN)
    if now.waits.count or now.backlog:
        which = "oldest job has waited" if _is_starved(now) else "95% wait"
        compare_times(which, _wait(now), _wait(before), _SMALL_WAIT)
    if now.waits.count:
        new, old = _bad_share(now), _bad_share(before)
        compare(new, old, _SMALL_SHARE, f"{new:.0%} fail, was {old:.0%}", can_worsen=True)
    new, old = _ended(now), round(_ended(before) * scale)
    compare(new, old, _FEW_JOBS, f"{new:,} jobs ended, was {old:,}", can_worsen=False)
    return max(found, key=lambda each: each.size)


def _ended(figures: Figures) -> int:
    return figures.succeeded + figures.failed + figures.expired


def _bad_share(figures: Figures) -> float:
    bad = figures.failed + figures.expired + figures.retried
    return bad and bad / (bad + figures.succeeded)


def _as_json(figures: Figures) -> dict[str, object]:
    counts = ("succeeded", "failed", "expired", "retried", "backlog")
    return {name: getattr(figures, name) for name in counts} | {
        "attempts": figures.runs.count,
        "busy_seconds": figures.busy,
        "wait": _spread(figures.waits),
        "run": _spread(figures.runs),
    }


def _spread(times: Histogram) -> dict[str, float | None]:
    longest = times.longest if times.count else None
    return {"p50": times.percentile(50), "p95": times.percentile(95), "max": longest}
