"""A whole workflow as a tree, with the state of each step, and its rendering as text.

The tree is a `Shape` (see `model/messages/canvases.py`) with these fields added:

- `state`, on each task.
- `parts`, on a task that is a durable function: its steps, calls, sleeps and events.
- `called`, on a part that is a call: the tree of the jobs that it called.
- `more`, wherever children were left out to keep the tree short: how many.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from json import loads
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.display import counted, display, duration
from taskqueues.model.messages.canvases import Shape, parts_of, tasks_in
from taskqueues.model.saved import CALL, Kind
from taskqueues.model.text import check_name, printable
from taskqueues.ops.job import find_job
from taskqueues.ops.parts import VALUE_LENGTH, shown_part
from taskqueues.store.functions.queries import SavedPart, has_call, latest_parts, open_parts
from taskqueues.store.lifecycle.transitions import LIVE, WAITING
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.queries import DEEPEST, Unfinished, unfinished_in, workflow_of
from taskqueues.store.workflows.steps import Workflow

# We show the first this many steps of each chain or group, and the last this many parts of each
# function.
_MOST_EACH = 50
# Once the tree has this many lines, we add only the steps that are always shown.
_MOST_LINES = 300
# Steps that are running or have ended without success are always shown, up to this many per state.
_MOST_IN_STATE = 200
_MOST_CALLERS = 10


class Tree:
    """The workflow that contains an id, starting from its outermost caller.

    A job that is in no workflow gives a tree of one node. Large trees are truncated: with
    `whole_canvas` every step of the outermost canvas is shown, and with `whole` everything is.
    """

    def __init__(
        self, sql: Sql, some_id: str, *, whole_canvas: bool = False, whole: bool = False
    ) -> None:
        self._sql, self._id = sql, check_name(some_id, "the id")
        self._most_each = sys.maxsize if whole else _MOST_EACH
        self._lines_left = sys.maxsize if whole else _MOST_LINES
        # The ids of the steps and calls that truncation must not remove.
        self._always_shown = {some_id}
        top_id, workflow = self._find_outermost()
        if workflow:
            self.shape: Shape = loads(workflow.shape)
            unfinished = unfinished_in(sql, workflow.id)
        else:
            job, parts = find_job(sql, top_id), open_parts(sql, top_id)
            self.shape = {"id": job.id, "task": job.task, "state": job.state.value}
            calls = [part.target for part in parts if part.target and part.kind == Kind.CALL]
            unfinished = [Unfinished(job.id, job.state, "", "", calls)]
            unfinished += [each for call in calls for each in unfinished_in(sql, call)]
        self.is_live = any(job.state in LIVE for job in unfinished)
        self._mark_always_shown(unfinished)
        if not whole_canvas:
            self._trim(self.shape)
        self._fill(self.shape, 0)

    @property
    def is_lone_job(self) -> bool:
        return "task" in self.shape and "parts" not in self.shape

    @property
    def own_parts(self) -> list[Shape]:
        """Return the visible parts of the job that the tree was requested for."""
        own = (task for task in _all_tasks(self.shape) if task["id"] == self._id)
        return list(next(own, {}).get("parts", ()))

    def _find_outermost(self) -> tuple[str, Workflow | None]:
        """Follow the callers upwards. Return the outermost caller's id, and its workflow if any."""
        top_id, workflow = self._id, workflow_of(self._sql, self._id)
        for _ in range(_MOST_CALLERS):
            if not (workflow and workflow.parent_id and workflow.id.startswith(CALL)):
                break
            if not has_call(self._sql, workflow.parent_id, workflow.id):
                break  # the caller has been pruned or replaced
            top_id = workflow.parent_id
            self._always_shown |= {top_id, workflow.id}
            workflow = steps.containing(self._sql, top_id)
        return top_id, workflow

    def _mark_always_shown(self, unfinished: list[Unfinished]) -> None:
        """Always show running and unsuccessful jobs, and the calls that lead to them."""
        seen = Counter[str]()
        for job in (job for job in unfinished if job.state not in WAITING):
            seen[job.state] += 1
            if seen[job.state] <= _MOST_IN_STATE:
                self._always_shown |= {job.id, job.workflow_id}
        for job in reversed(unfinished):  # the list has each caller before the jobs it called
            if not self._always_shown.isdisjoint(job.calls):
                self._always_shown |= {job.id, job.workflow_id}

    def _trim(self, shape: Shape) -> None:
        """Remove the steps that do not fit from `shape`, in place."""
        self._lines_left -= 1
        for kind in shape.keys() & {"chain", "group", "chord"}:
            shown = []
            for number, step in enumerate(shape[kind]):
                fits = number < self._most_each and self._lines_left > 0
                if fits or any(task["id"] in self._always_shown for task in tasks_in(step)):
                    self._trim(step)
                    shown.append(step)
            if more := len(shape[kind]) - len(shown):
                shape["more"], shape[kind] = more, shown
        if "body" in shape:
            self._trim(shape["body"])

    def _fill(self, shape: Shape, depth: int) -> None:
        """Add the tasks' states and parts."""
        tasks = list(tasks_in(shape))
        ids = [task["id"] for task in tasks if task["id"]]
        states, of_job = steps.states(self._sql, ids), defaultdict(list)
        calls = [each for each in self._always_shown if each.startswith(CALL)]
        for part in latest_parts(self._sql, ids, self._most_each, calls, VALUE_LENGTH + 1):
            of_job[part.job_id].append(part)
        for task in tasks:
            task.setdefault("state", states.get(task["id"], "future"))
            if found := of_job.get(task["id"]):
                self._add_parts(task, found, depth)

    def _add_parts(self, task: Shape, found: list[SavedPart], depth: int) -> None:
        total = found[0].of_all
        if self._lines_left <= 0 and task["id"] != self._id:
            found = [
                part for part in found if not part.ended_at or part.target in self._always_shown
            ]
        self._lines_left -= len(found)
        task["parts"] = [shown_part(part, task["state"] in LIVE) for part in found]
        if len(found) < total:
            task["more"] = total - len(found)
        # Go backwards, so that the latest calls are expanded first while lines remain.
        for part, shown in reversed(list(zip(found, task["parts"], strict=True))):
            is_wanted = (
                self._lines_left > 0 or part.target in self._always_shown or task["id"] == self._id
            )
            if part.kind == Kind.CALL and part.target and is_wanted and depth < DEEPEST:
                shown["called"] = self._called(part.target, depth + 1)

    def _called(self, target: str, depth: int) -> Shape | None:
        """Return None if the called jobs have been pruned."""
        if (workflow := steps.containing(self._sql, target)) is None:
            return None
        shape: Shape = loads(workflow.shape)
        self._trim(shape)
        self._fill(shape, depth)
        return shape


def _all_tasks(shape: Shape) -> Iterator[Shape]:
    for task in tasks_in(shape):
        yield task
        for part in task.get("parts", ()):
            yield from _all_tasks(part.get("called") or {})


class Line(NamedTuple):
    branches: str
    name: str
    state: str | None = None
    # Only a task has an id, and only a function's part has details.
    id: str | None = None
    details: str | None = None

    def __str__(self) -> str:
        words = [self.branches + self.name, self.state, self.id, self.details]
        return printable("  ".join(filter(None, words)))


def tree_lines(node: Shape, first: str = "", rest: str = "", label: str = "") -> Iterator[Line]:
    """Draw a node and its children.

    `first` is the prefix for the node's own line, and `rest` the prefix for the lines below it.
    """
    if "task" in node:
        hidden = f"{counted(node['more'], 'earlier part')} left out" if "more" in node else None
        yield Line(first + label, node["task"], node["state"], node["id"], hidden)
        children = node.get("parts", [])
    elif "kind" in node:
        yield Line(first, f"{node['kind']} {node['name']}", node["state"], details=_details(node))
        children = [node["called"]] if node.get("called") else []
    else:
        more = f", with {counted(node['more'], 'more step')} than these" if "more" in node else ""
        yield Line(first + label, next(iter(node)) + more)
        children = parts_of(node)
    for number, child in enumerate(children, 1):
        last = number == len(children)
        branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
        is_chord_body = last and "body" in node
        yield from tree_lines(child, rest + branch, rest + indent, "then " if is_chord_body else "")


def _details(part: Shape) -> str:
    when = display("", part["started_at"])
    if part["ended_at"] and part["kind"] != Kind.DEFER:
        seconds = (part["ended_at"] - part["started_at"]).total_seconds()
        when += f"  {seconds * 1000:.0f}ms" if seconds < 1 else f"  {duration(seconds)}"
    elif part["ends_by"] and part["state"] == "waiting":
        when += f"  until {display('', part['ends_by'])}"
    pruned = "(its jobs are gone)" if part.get("called", True) is None else None
    sent = part.get("sent_id") and f"sent as {part['sent_id']}"
    return "  ".join(filter(None, [when, part["error"] or part["value"], sent, pruned]))
