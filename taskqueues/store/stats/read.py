"""Reading the history of a period, from as few rows as will do."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.histogram import Histogram
from taskqueues.model.parsing.durations import DAY
from taskqueues.store.stats.tables import HOUR, KEPT, MINUTE

# The longest period whose ends are kept to the minute, and to the hour.
_LONGEST = {MINUTE: 6 * HOUR, HOUR: 7 * DAY, DAY: math.inf}

_FIGURES = """
    max(label), CAST(sum(succeeded) AS bigint), CAST(sum(failed) AS bigint),
    CAST(sum(expired) AS bigint), CAST(sum(retried) AS bigint), sum(busy),
    CAST(sum(waits) AS text), max(longest_wait), CAST(sum(runs) AS text), max(longest_run),
    max(oldest_wait)
"""
_ROWS = """
    FROM unnest(CAST(:steps AS int[]), CAST(:starts AS bigint[]), CAST(:ends AS bigint[]))
        AS span (step, starts, ends), LATERAL (
        SELECT * FROM taskqueues.stats
        WHERE kind = :kind AND step = span.step AND starts_at >= to_timestamp(starts)
            AND starts_at < to_timestamp(ends)
            AND (CAST(:names AS text[]) IS NULL OR name = ANY(:names))
        OFFSET 0) AS stats
"""
_PLAN = "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL work_mem = '32MB';"
_BY_NAME = text(f"{_PLAN} SELECT name, {_FIGURES}, max(backlog) {_ROWS} GROUP BY name")
# The backlogs of all names at one time add up. Of the times in a point, the largest counts.
_BY_TIME = text(f"""{_PLAN}
    SELECT CAST(floor(date_part('epoch', starts_at) / :every) AS bigint) * :every, {_FIGURES},
        CAST(max(backlog_of_all) AS bigint)
    FROM (
        SELECT stats.*, sum(backlog) OVER (PARTITION BY starts_at) AS backlog_of_all {_ROWS}
    ) AS stats GROUP BY 1
""")
_RECORDED_UNTIL = text("SELECT recorded_until FROM taskqueues.stats_cursor")


class Period(NamedTuple):
    """A span of Unix time whose ends are multiples of `step`, the finest rows that it can use."""

    start: int
    end: int
    step: int
    now: float

    @classmethod
    def of(cls, now: datetime, seconds: float, ago: float = 0) -> Self:
        """Return the period that covers the `seconds` which ended `ago` seconds before now."""
        fitting = (
            x for x, kept in KEPT.items() if seconds <= _LONGEST[x] and seconds + ago <= kept
        )
        step, end = next(fitting, DAY), now.timestamp() - ago
        start = max(int(end - seconds), 0) // step * step
        return cls(start, (int(end) // step + 1) * step, step, now.timestamp())

    def in_days(self) -> Self:
        """Return it widened to whole days, which are the quickest to read."""
        return self._replace(start=self.start // DAY * DAY, end=-(-self.end // DAY) * DAY, step=DAY)

    @property
    def seconds(self) -> float:
        return min(self.end, self.now) - self.start

    @property
    def since(self) -> datetime:
        return datetime.fromtimestamp(self.start, UTC)


@dataclass(frozen=True)
class Figures:
    """What the history has for one name or one time. `tables.py` says what each field means."""

    label: str | None = None
    succeeded: int = 0
    failed: int = 0
    expired: int = 0
    retried: int = 0
    busy: float = 0
    waits: Histogram = field(default_factory=Histogram)
    runs: Histogram = field(default_factory=Histogram)
    oldest_wait: float = 0
    backlog: int = 0


def by_name(
    sql: Sql, kind: str, period: Period, names: Collection[str] | None = None
) -> dict[str, Figures]:
    # Nothing has been recorded after now, so the present day's row will do for the rest of it.
    end = period.end if period.end <= period.now else period.in_days().end
    spans = list(_fewest_spans(period.start, end))
    rows = sql.fetch(_BY_NAME, _params(kind, spans, names)).rows
    return {name: _figures(*rest) for name, *rest in rows}


def by_time(
    sql: Sql, kind: str, period: Period, every: int, name: str | None = None
) -> dict[int, Figures]:
    """Return the figures of one name, or of all, for each `every` seconds, by when those begin."""
    spans, names = [(period.step, period.start, period.end)], None if name is None else [name]
    rows = sql.fetch(_BY_TIME, _params(kind, spans, names) | {"every": every}).rows
    return {at: _figures(*rest) for at, *rest in rows}


def recorded_until(sql: Sql) -> datetime | None:
    return sql.value(datetime, _RECORDED_UNTIL)


def _fewest_spans(start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Cover a time with whole days, and what is left with hours and minutes."""
    for step in sorted(KEPT, reverse=True):
        first, last = -(-start // step) * step, end // step * step
        if first < last:
            yield step, first, last
            yield from _fewest_spans(start, first)
            yield from _fewest_spans(last, end)
            return


def _params(
    kind: str, spans: list[tuple[int, int, int]], names: Collection[str] | None
) -> dict[str, object]:
    steps, starts, ends = ([span[at] for span in spans] for at in range(3))
    wanted = None if names is None else list(names)
    return {"kind": kind, "steps": steps, "starts": starts, "ends": ends, "names": wanted}


def _figures(*row: Any) -> Figures:
    label, succeeded, failed, expired, retried, busy, *times, oldest_wait, backlog = row
    waits, runs = Histogram(*times[:2]), Histogram(*times[2:])
    return Figures(
        label, succeeded, failed, expired, retried, busy, waits, runs, oldest_wait, backlog
    )
