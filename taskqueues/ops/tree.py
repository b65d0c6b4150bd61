"""A whole workflow, with the state of each step."""

from collections.abc import Iterator
from json import loads
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.messages.canvases import Shape, parts_of, tasks_in
from taskqueues.model.text import check_name, printable
from taskqueues.ops.job import find_job
from taskqueues.store.workflows import steps


class Line(NamedTuple):
    """One line of a drawn tree. Only a task has the last two."""

    branches: str
    name: str
    state: str | None = None
    id: str | None = None

    def __str__(self) -> str:
        return printable("  ".join(filter(None, [self.branches + self.name, self.state, self.id])))


def workflow_with(sql: Sql, step_id: str, most_parts: int | None = None) -> Shape:
    """Return the shape that a step is part of, with a `state` on each task. A lone job is one."""
    workflow = steps.containing(sql, check_name(step_id, "the id"))
    if workflow is None:
        job = find_job(sql, step_id)
        return {"id": job.id, "task": job.task, "state": job.state.value}
    shape: Shape = loads(workflow.shape)
    if most_parts:
        _trim(shape, most_parts)
    tasks = list(tasks_in(shape))
    states = steps.states(sql, [task["id"] for task in tasks if task["id"]])
    for task in tasks:
        task["state"] = states.get(task["id"], "future")
    return shape


def drawn(shape: Shape, first: str = "", rest: str = "", label: str = "") -> Iterator[Line]:
    if "task" in shape:
        yield Line(first + label, shape["task"], shape["state"], shape["id"])
        return
    more = f", with {shape['more']:,} more parts than these" if "more" in shape else ""
    yield Line(first + label, next(iter(shape)) + more)
    parts = parts_of(shape)
    for number, part in enumerate(parts, 1):
        last = number == len(parts)
        branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
        yield from drawn(part, rest + branch, rest + indent, "then " * (last and "body" in shape))


def _trim(shape: Shape, most: int) -> None:
    for kind in shape.keys() & {"chain", "group", "chord"}:
        if len(shape[kind]) > most:
            shape["more"], shape[kind] = len(shape[kind]) - most, shape[kind][:most]
    for part in parts_of(shape):
        _trim(part, most)
