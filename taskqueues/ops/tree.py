"""A whole workflow, with the state of each step."""

from collections.abc import Iterator
from json import loads

from taskqueues._text import check_name, printable
from taskqueues.db.sql import Sql
from taskqueues.messages.canvases import Shape, parts_of, tasks_in
from taskqueues.ops.job import find_job
from taskqueues.store import workflows


def workflow_with(sql: Sql, step_id: str) -> Shape:
    """Return the shape that a step is part of, with a `state` on each task. A lone job is one."""
    workflow = workflows.containing(sql, check_name(step_id, "the id"))
    if workflow is None:
        job = find_job(sql, step_id)
        return {"id": job.id, "task": job.task, "state": job.state.value}
    shape: Shape = loads(workflow.shape)
    tasks = list(tasks_in(shape))
    states = workflows.states(sql, [task["id"] for task in tasks if task["id"]])
    for task in tasks:
        task["state"] = states.get(task["id"], "future")
    return shape


def drawn(shape: Shape, first: str = "", rest: str = "", label: str = "") -> Iterator[str]:
    if "task" in shape:
        yield printable(f"{first}{label}{shape['task']}  {shape['state']}  {shape['id'] or ''}")
        return
    yield f"{first}{label}{next(iter(shape))}"
    parts = parts_of(shape)
    for number, part in enumerate(parts, 1):
        last = number == len(parts)
        branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
        yield from drawn(part, rest + branch, rest + indent, "then " * (last and "body" in shape))
