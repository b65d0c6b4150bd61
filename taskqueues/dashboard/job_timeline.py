"""A workflow's timeline: the lines of its tree, each with bars on a shared time axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from taskqueues.dashboard.cells import Badge, Drawing, Link
from taskqueues.dashboard.page import Page
from taskqueues.model.attempts import Outcome
from taskqueues.model.display import counted, display
from taskqueues.model.messages.canvases import Shape
from taskqueues.model.parsing.durations import DAY
from taskqueues.model.records import JobState
from taskqueues.model.saved import Kind
from taskqueues.ops.times import elapsed, times_in_words
from taskqueues.ops.tree import Line, Tree, tree_lines
from taskqueues.store.queries.longest import MOST_SORTED

# The kinds of bar, which are also CSS classes, with their words in the legend.
LEGEND = {
    "waiting": "waiting to start",
    "running": "running",
    "failed": "ran and failed",
    "suspended": "in a sleep, an event or a call",
}
_FAILURES = (Outcome.FAILED, Outcome.RETRIED, Outcome.LOST)
# As many labels as fit on a phone.
_MOST_INTERVALS = 5
# Each unit's seconds, and the multiples of it that may lie between two ticks.
_UNITS = {
    "ms": (0.001, (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    "s": (1, (1, 2, 5, 10, 15, 30)),
    "m": (60, (1, 2, 5, 10, 15, 30)),
    "h": (3600, (1, 2, 3, 6, 12)),
    "d": (DAY, (1, 2, 5, 10, 20, 50, 100)),
}


class Span(NamedTuple):
    kind: str
    start: datetime
    end: datetime
    worker: str | None = None

    @property
    def in_words(self) -> str:
        length = elapsed((self.end - self.start).total_seconds())
        where = f" on {self.worker}" if self.worker else ""
        return f"{LEGEND[self.kind]}{where}: {length} from {display('', self.start)}"


class Row(NamedTuple):
    depth: int
    label: tuple[object, ...]
    spans: Sequence[Span]
    times: str
    details: tuple[object, ...]


@dataclass(frozen=True)
class Timeline(Drawing):
    template = "taskqueues-timeline.html"

    rows: Sequence[Row]
    links: Sequence[Link]
    # The time at the left end of the axis, and the labels of its evenly spaced ticks.
    start: datetime
    ticks: Sequence[str]
    seconds: float

    @property
    def legend(self) -> dict[str, str]:
        drawn = {span.kind for row in self.rows for span in row.spans}
        return {kind: words for kind, words in LEGEND.items() if kind in drawn}

    def place(self, span: Span) -> str:
        """Return the CSS that puts a bar on the axis."""
        left = (span.start - self.start).total_seconds() / self.seconds
        width = max((span.end - span.start).total_seconds(), 0) / self.seconds
        return f"left: {left:.3%}; width: {width:.3%}"


def timeline(page: Page, tree: Tree, some_id: str, links: Sequence[Link]) -> Timeline:
    lines = list(tree_lines(tree.shape))
    summaries = (line.node["summary"] for line in lines if "summary" in line.node)
    slowest = {member["id"] for summary in summaries for member in summary["slowest"]}
    rows = [
        Row(
            line.depth,
            (*_label(page, line, some_id), *([Badge("slowest")] if line.id in slowest else ())),
            list(_spans(line.node, tree.now)),
            times_in_words(line.node),
            tuple(_details(page, line)),
        )
        for line in lines
    ]
    spans = [span for row in rows for span in row.spans]
    start = min((span.start for span in spans), default=tree.now)
    end = max((span.end for span in spans), default=start)
    return Timeline(rows, links, start, *axis((end - start).total_seconds()))


def axis(seconds: float) -> tuple[list[str], float]:
    """Return the labels of round ticks that cover this many seconds, and the time of the last."""
    choices = [(unit, size, step) for unit, (size, steps) in _UNITS.items() for step in steps]
    fitting = (each for each in choices if each[1] * each[2] * _MOST_INTERVALS >= seconds)
    unit, size, step = next(fitting, ("d", DAY, math.ceil(seconds / DAY / _MOST_INTERVALS)))
    count = max(math.ceil(seconds / (size * step)), 1)
    return ["0", *(f"{step * n:,}{unit}" for n in range(1, count + 1))], count * size * step


def _label(page: Page, line: Line, some_id: str) -> Iterator[object]:
    is_job = line.id and line.state in list(JobState)
    if line.is_chord_body:
        yield "then"
    if is_job and line.id != some_id:
        yield Link(line.name, page.url("job", line.id or ""))
    else:
        yield line.name
    if line.state:
        yield Badge(line.state)
    if line.id == some_id:
        yield f"← this {'job' if is_job else 'step'}"


def _details(page: Page, line: Line) -> Iterator[object]:
    if summary := line.node.get("summary"):
        members = {"workflow": summary["workflow_id"]}
        for state, count in summary["states"].items():
            href = page.url("jobs", **members, state=state) if state in list(JobState) else None
            yield Badge(f"{state}: {count:,}", href)
        label = f"List all {counted(summary['members'], 'member')}"
        # A sorted list would end before the last member of a very large group.
        order = "ran" if sum(summary["states"].values()) <= MOST_SORTED else None
        yield Link(label, page.url("jobs", **members, sort=order))
    elif line.details:
        yield line.details


def _spans(node: Shape, now: datetime) -> Iterator[Span]:
    if node.get("seconds") is not None:
        kind = "failed" if node["state"] == "failed" else "running"
        start = node["started_at"]
        end = start + timedelta(seconds=node["seconds"])
        yield Span(kind if node["kind"] == Kind.STEP else "suspended", start, end, node["worker"])
    # A group is drawn like one attempt, from its first member's start to its last one's end.
    for attempt in [node["summary"]] if "summary" in node else node.get("attempts", ()):
        start, end = attempt["started_at"], attempt["ended_at"] or now
        if attempt["due_at"] and attempt["due_at"] <= (start or end):
            yield Span("waiting", attempt["due_at"], start or end)
        if start:
            kind = "failed" if attempt.get("outcome") in _FAILURES else "running"
            yield Span(kind, start, end, attempt.get("worker"))
