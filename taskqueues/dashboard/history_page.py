"""The page with the charts of the history, and a list of what has changed most."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from taskqueues.dashboard.cells import (
    Badge,
    Drawing,
    Heading,
    Link,
    Notice,
    Section,
    Table,
)
from taskqueues.dashboard.job_filters import NO_QUEUE
from taskqueues.dashboard.page import Page, paged
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import precise_duration
from taskqueues.model.parsing.durations import DAY
from taskqueues.model.text import show
from taskqueues.ops.trends import Trend, lateness, trends
from taskqueues.store.stats import read
from taskqueues.store.stats.read import Figures, Period
from taskqueues.store.stats.record import OTHER
from taskqueues.store.stats.tables import HOUR, KINDS, MINUTE


class _Length(NamedTuple):
    seconds: int
    # The seconds between two points of a chart.
    every: int


_LENGTHS = {
    "1h": _Length(HOUR, MINUTE),
    "6h": _Length(6 * HOUR, 5 * MINUTE),
    "1d": _Length(DAY, HOUR),
    "7d": _Length(7 * DAY, HOUR),
    "30d": _Length(30 * DAY, DAY),
}
# By query argument: its label, and the label of each value. The first value is the default.
_CHOICES = {
    "by": ("By", {kind: kind for kind in KINDS}),
    "since": (
        "The last",
        {"1h": "hour", "6h": "6 hours", "1d": "day", "7d": "week", "30d": "30 days"},
    ),
    "compare": (
        "Compared with",
        {"1d": "the day before", "7d": "the week before", "period": "the period before"},
    ),
}
_MOST_WORSE = 3
# The latest point is drawn once it covers this many seconds. Fewer jobs would only show noise.
_SHORTEST_POINT = 20
_COLUMNS = (
    *("Change", "Succeeded", "Failed", "Retried", "Expired", "Most waiting"),
    *("Median wait", "95% wait", "Median run", "95% run", ""),
)

# Reads one point from the figures of so many seconds.
_Measure = Callable[[Figures, float], float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    # What `history.js` draws, as JSON.
    data: str


@dataclass(frozen=True)
class Charts(Drawing):
    template = "taskqueues-charts.html"
    charts: Sequence[Chart]


@dataclass(frozen=True)
class Switches(Drawing):
    """Groups of links, each with its label and the text of the link that is chosen."""

    template = "taskqueues-switches.html"
    groups: Sequence[tuple[str, str, Sequence[Link]]]


class HistoryPage(Page):
    tab = "history"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        db, now = dashboard.db, self.now
        assert now
        chosen = {argument: self._choice(argument) for argument in _CHOICES}
        kind, length, name = chosen["by"], _LENGTHS[chosen["since"]], self.text("name") or None
        # A day before a whole week would mostly be the same week.
        compare = max(_LENGTHS.get(chosen["compare"], length).seconds, length.seconds)
        if late := lateness(db, dashboard.settings, now):
            yield Notice("warning", [late])
        yield self._switches(chosen)
        found = trends(db, kind, now, length.seconds, compare, name)
        if name:
            everything = Link(f"All {kind}s", self.link(name=None, page=None))
            yield Heading((found[0].label if found else name,), everything)
        else:
            # Jobs that never start are in no task's figures, so look at the pools too.
            pools = trends(db, "pool", now, length.seconds, compare) if kind == "task" else []
            if worse := [*worst_of(self, kind, found), *worst_of(self, "pool", pools)]:
                yield Notice("warning", worse)
        shown, pager = paged(self, found)
        rows = [self._row(kind, each, chosen["since"]) for each in shown]
        is_compared = bool(found and found[0].before)
        title = f"{kind.title()}s, " + (
            "most changed first" if is_compared else "longest waits first"
        )
        if found and not is_compared:
            yield Notice("secondary", ["There is no history for the earlier period yet."])
        yield self._charts(dashboard, now, kind, name, length, compare)
        yield Table(
            title, (kind.title(), *_COLUMNS), rows, "No job has ended in this period.", pager
        )

    def _choice(self, argument: str) -> str:
        values = _CHOICES[argument][1]
        if (value := self.text(argument) or next(iter(values))) not in values:
            raise TaskQueuesError(f"{argument} is {show(value)}; give one of {', '.join(values)}")
        return value

    def _switches(self, chosen: Mapping[str, str]) -> Switches:
        groups = []
        for argument, (label, values) in _CHOICES.items():
            dropped = {"page": None} | ({"name": None} if argument == "by" else {})
            links = [
                Link(text, self.link(**dropped, **{argument: x})) for x, text in values.items()
            ]
            groups.append((label, values[chosen[argument]], links))
        return Switches(groups)

    def _row(self, kind: str, trend: Trend, since: str) -> list[object]:
        now, change = trend.now, trend.change
        which = {kind: trend.name or NO_QUEUE}

        def jobs(text: object, **more: str) -> object:
            is_listed = text and trend.name != OTHER
            return Link(text, self.url("jobs", **which, **more)) if is_listed else text or None

        def time(seconds: float | None, sort: str) -> object:
            return None if seconds is None else jobs(precise_duration(seconds), sort=sort)

        return [
            jobs(trend.label),
            Badge(f"worse: {change.text}") if change.is_worse else change.text,
            jobs(now.succeeded, state="succeeded", since=since),
            jobs(now.failed, state="failed", since=since),
            now.retried or None,
            jobs(now.expired, state="expired,no_resource", since=since),
            jobs(now.backlog, state="pending,queued"),
            *(time(now.waits.percentile(each), "waited") for each in (50, 95)),
            *(time(now.runs.percentile(each), "ran") for each in (50, 95)),
            None if self.text("name") else Link("Chart", self.link(name=trend.name, page=None)),
        ]

    def _charts(
        self,
        dashboard: Dashboard,
        now: datetime,
        kind: str,
        name: str | None,
        length: _Length,
        compare: int,
    ) -> Charts:
        # Every job is in one pool, and there are fewer of those than of tasks.
        source = kind if name else "pool"
        until = (read.recorded_until(dashboard.db) or now).timestamp()
        period = Period.of(now, length.seconds)
        first = -(-period.start // length.every) * length.every
        times = range(first, int(until) - _SHORTEST_POINT, length.every)

        def points(ago: int) -> list[tuple[Figures, float] | None]:
            its = Period.of(now, length.seconds, ago)
            every = max(length.every, its.step)
            found = read.by_time(dashboard.db, source, its, every, name)
            starts = [(at - ago) // every * every for at in times]
            return [
                (found.get(x, Figures()), min(every, until - x)) if found else None for x in starts
            ]

        current, earlier = points(0), points(compare)

        def chart(title: str, unit: str, lines: Mapping[str, _Measure], compared: str) -> Chart:
            drawn = [(label, measure, current) for label, measure in lines.items()]
            drawn.append((f"{compared}, earlier", lines[compared], earlier))
            series = [
                {
                    "label": label,
                    "values": [x and measure(*x) for x in its],
                    "isEarlier": its is earlier,
                }
                for label, measure, its in drawn
            ]
            return Chart(title, json.dumps({"unit": unit, "times": list(times), "series": series}))

        ended: dict[str, _Measure] = {
            "succeeded": lambda x, seconds: x.succeeded * MINUTE / seconds,
            "failed": lambda x, seconds: (x.failed + x.expired) * MINUTE / seconds,
        }
        waits: dict[str, _Measure] = {
            "median": lambda x, _: x.waits.percentile(50),
            "95%": lambda x, _: x.waits.percentile(95),
        }
        runs: dict[str, _Measure] = {
            "median": lambda x, _: x.runs.percentile(50),
            "95%": lambda x, _: x.runs.percentile(95),
        }
        if source != "task":  # otherwise jobs that do not start would seem not to wait
            waits["oldest still waiting"] = lambda x, _: x.oldest_wait or None
        charts = [
            chart("Jobs ended, per minute", "/min", ended, "succeeded"),
            chart("Wait until a start", "seconds", waits, "95%"),
            chart("Run time", "seconds", runs, "95%"),
        ]
        if source != "task":
            charts.append(chart("Due jobs waiting", "", {"jobs": lambda x, _: x.backlog}, "jobs"))
        return Charts(charts)


def worst_of(page: Page, kind: str, found: Sequence[Trend]) -> Iterator[tuple[object, ...]]:
    """Yield a line for each of the largest changes for the worse, with a link to its charts."""
    period = {argument: page.text(argument) for argument in ("since", "compare")}
    for each in [x for x in found if x.change.is_worse][:_MOST_WORSE]:
        chart = page.url("history", by=kind, name=each.name, **period)
        yield f"The {kind}", Link(each.label, chart), f"got worse: {each.change.text}"
