"""A whole workflow as a tree, with the state of each step, and its rendering as text.

The tree is a `Shape` (see `model/messages/canvases.py`) with these fields added:

- `state`, on each task, and its times (see `times.py`).
- `summary`, on a large group or chord.
- `parts`, on a task that is a durable function: its steps, calls, sleeps and events.
- `called`, on a part that is a call: the tree of the jobs that it called.
- `more`, wherever children were left out to keep the tree short: how many.
"""

from collections import defaultdict
from collections.abc import Iterator
from json import loads
from typing import NamedTuple

from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.model.display import counted, display
from taskqueues.model.messages.canvases import Shape, parts_of, tasks_in
from taskqueues.model.saved import CALL, Kind
from taskqueues.model.text import check_name, printable
from taskqueues.ops.job import find_job
from taskqueues.ops.parts import VALUE_LENGTH, shown_part
from taskqueues.ops.times import summary_of, times_in_words, times_of_job, times_of_part
from taskqueues.store.functions.queries import SavedPart, has_call, latest_parts, open_parts
from taskqueues.store.lifecycle.transitions import LIVE, RUNNING, UNSUCCESSFUL, WAITING
from taskqueues.store.queries import timings
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.queries import DEEPEST, Unfinished, unfinished_in, workflow_of
from taskqueues.store.workflows.steps import Workflow

# We show the first this many steps of each chain, and the last this many parts of each function. A
# group with more members than this is summarised.
_MOST_EACH = 50
# Once the tree has this many lines, we add only the steps that are always shown.
_MOST_LINES = 300
# Steps that are running or have ended without success are always shown, up to this many per state.
_MOST_IN_STATE = 200
_MOST_CALLERS = 10


class Tree:
    """The workflow that contains an id, starting from its outermost caller.

    A job that is in no workflow gives a tree of one node. Large trees are truncated: with
    `whole_canvas` every step of the outermost canvas is shown, and with `up_to` everything is,
    until the tree has that many lines.
    """

    def __init__(
        self, sql: Sql, some_id: str, *, whole_canvas: bool = False, up_to: int | None = None
    ) -> None:
        self._sql, self._id = sql, check_name(some_id, "the id")
        self._most_each, self._lines_left = up_to or _MOST_EACH, up_to or _MOST_LINES
        self._shown_in_state = defaultdict[str, set[str]](set)
        # The end of the waits and runs that are not over.
        self.now = clock.now(sql)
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
        self.has_stopped_jobs = any(job.state in UNSUCCESSFUL for job in unfinished)
        self._mark_always_shown(unfinished)
        self._fill(self.shape, workflow.id if workflow else top_id, 0, trims=not whole_canvas)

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
        for job in unfinished:
            if job.state not in WAITING and self._show_in_state(job.id, job.state):
                self._always_shown.add(job.workflow_id)
        for job in reversed(unfinished):  # the list has each caller before the jobs it called
            if not self._always_shown.isdisjoint(job.calls):
                self._always_shown |= {job.id, job.workflow_id}

    def _show_in_state(self, job_id: str, state: str) -> bool:
        """Always show the job, unless too many in its state are shown. Return whether it is."""
        if len(self._shown_in_state[state]) < _MOST_IN_STATE:
            self._shown_in_state[state].add(job_id)
            self._always_shown.add(job_id)
        return job_id in self._always_shown

    def _trim(self, shape: Shape) -> None:
        """Remove the steps that do not fit from `shape`, in place."""
        self._lines_left -= 1
        for kind in shape.keys() & {"chain", "group", "chord"}:
            shown = []
            # The first members of a large group say nothing that its summary does not.
            has_room = "summary" not in shape or self._most_each > _MOST_EACH
            for number, step in enumerate(shape[kind]):
                fits = has_room and number < self._most_each and self._lines_left > 0
                if fits or any(task["id"] in self._always_shown for task in tasks_in(step)):
                    self._trim(step)
                    shown.append(step)
            if more := len(shape[kind]) - len(shown):
                shape["more"], shape[kind] = more, shown
        if "body" in shape:
            self._trim(shape["body"])

    def _fill(self, shape: Shape, workflow_id: str, depth: int, *, trims: bool = True) -> None:
        """Add states and summaries to a canvas, trim it, and add times and parts to the rest."""
        ids = [task["id"] for task in tasks_in(shape) if task["id"]]
        states, attempts = steps.states(self._sql, ids), timings.attempts(self._sql, ids)
        for task in tasks_in(shape):
            state = task.setdefault("state", states.get(task["id"], "future"))
            # This also finds the failures in a call whose error the caller has caught.
            if state in (RUNNING, *UNSUCCESSFUL):
                self._show_in_state(task["id"], state)
        for group, members in _large_groups(shape):
            summary = summary_of(members, attempts, self.now)
            group["summary"] = summary | {"workflow_id": workflow_id}
            self._always_shown.update(member["id"] for member in summary["slowest"])
        if trims:
            self._trim(shape)

        tasks, of_job = list(tasks_in(shape)), defaultdict(list)
        ids = [task["id"] for task in tasks if task["id"]]
        calls = [each for each in self._always_shown if each.startswith(CALL)]
        for part in latest_parts(self._sql, ids, self._most_each, calls, VALUE_LENGTH + 1):
            of_job[part.job_id].append(part)
        for task in tasks:
            its_attempts = attempts.get(task["id"], [])
            task |= times_of_job(its_attempts, self.now)
            if found := of_job.get(task["id"]):
                self._add_parts(task, found, depth)
                for shown in task["parts"]:
                    shown.update(times_of_part(shown, its_attempts, self.now))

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
        self._fill(shape, workflow.id, depth)
        return shape


def _large_groups(shape: Shape) -> Iterator[tuple[Shape, list[Shape]]]:
    """Yield each group or chord that is to be summarised, with its members."""
    if len(members := shape.get("group") or shape.get("chord") or []) > _MOST_EACH:
        yield shape, members
    for part in parts_of(shape):
        yield from _large_groups(part)


def _all_tasks(shape: Shape) -> Iterator[Shape]:
    for task in tasks_in(shape):
        yield task
        for part in task.get("parts", ()):
            yield from _all_tasks(part.get("called") or {})


class Line(NamedTuple):
    node: Shape
    # The drawing of the branches that lead to the line, which has three characters for each level.
    branches: str
    is_chord_body: bool
    name: str
    details: str | None

    @property
    def depth(self) -> int:
        return len(self.branches) // 3

    @property
    def state(self) -> str | None:
        return self.node.get("state")

    @property
    def id(self) -> str | None:
        """Only a task has an id."""
        return self.node.get("id")

    def __str__(self) -> str:
        name = self.branches + ("then " if self.is_chord_body else "") + self.name
        starts = (each.get("started_at") for each in self.node.get("attempts", [self.node]))
        start = next((display("", each) for each in starts if each), None)
        words = [name, self.state, self.id, start, times_in_words(self.node), self.details]
        return printable("  ".join(filter(None, words)))


def tree_lines(
    node: Shape, first: str = "", rest: str = "", is_body: bool = False
) -> Iterator[Line]:
    """Draw a node and its children.

    `first` is the prefix for the node's own line, and `rest` the prefix for the lines below it.
    """
    if "task" in node:
        hidden = f"{counted(node['more'], 'earlier part')} left out" if "more" in node else None
        yield Line(node, first, is_body, node["task"], hidden)
        children = node.get("parts", [])
    elif "kind" in node:
        yield Line(node, first, is_body, f"{node['kind']} {node['name']}", _details(node))
        children = [node["called"]] if node.get("called") else []
    else:
        name, states = next(iter(node)), None
        if summary := node.get("summary"):
            name += f" of {summary['members']:,}"
            states = ", ".join(f"{count:,} {state}" for state, count in summary["states"].items())
        more = f", {counted(node['more'], 'step')} left out" if "more" in node else ""
        yield Line(node, first, is_body, name + more, states)
        children = parts_of(node)
    for number, child in enumerate(children, 1):
        last = number == len(children)
        branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
        yield from tree_lines(child, rest + branch, rest + indent, last and "body" in node)


def _details(part: Shape) -> str:
    until = (
        part["state"] == "waiting" and part["ends_by"] and f"until {display('', part['ends_by'])}"
    )
    pruned = "(its jobs are gone)" if part.get("called", True) is None else None
    sent = part.get("sent_id") and f"sent as {part['sent_id']}"
    return "  ".join(filter(None, [until, part["error"] or part["value"], sent, pruned]))
