"""Working out a workflow's structure from the jobs and chords that a Celery canvas has sent.

The structure is a tree called a *shape*. A shape is `{"id", "task"}`, `{"chain": [shapes]}`,
`{"group": [shapes]}`, or `{"chord": [shapes], "body": shape}`. Shapes are stored in the table
`workflows`, so this format must not change.
"""

import json
from collections.abc import Iterator, Sequence

from taskqueues.model.ids import new_id
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import NewChord, NewJob, NewWorkflow

Shape = Decoded


def workflow_of(jobs: Sequence[NewJob], chords: Sequence[NewChord], result_id: str) -> NewWorkflow:
    # A strand is a job or a chord that was sent, with all that is chained after it.
    strands = [_chained({"id": job.id, "task": job.task}, _chain_in(job.body)) for job in jobs]
    members_of: dict[str, list[Shape]] = {}
    for chord in chords:
        body = json.loads(chord.body)
        members: list[Shape] = []
        members_of.update(dict.fromkeys(chord.member_ids, members))
        shape = {"chord": members, "body": _shape_of(body)}
        strands.append(_chained(shape, body["options"].get("chain")))

    # Move each strand that belongs to a chord's header into that chord's shape. Collect the ids
    # first, because afterwards a chord's strand would also contain its members' ids.
    own_ids = [[task["id"] for task in tasks_in(strand)] for strand in strands]
    top: list[Shape] = []
    for strand, ids in zip(strands, own_ids, strict=True):
        siblings = next((members_of[each] for each in ids if each in members_of), top)
        siblings.append(strand)

    reached = {result_id, *(job.id for job in jobs), *(chord.group_id for chord in chords)}
    later = {each for ids in own_ids for each in ids if each} - {job.id for job in jobs}
    whole = json.dumps(top[0] if len(top) == 1 else {"group": top}, separators=(",", ":"))
    return NewWorkflow(new_id(), whole, sorted(reached - later), sorted(later))


def tasks_in(shape: Shape) -> Iterator[Shape]:
    if "task" in shape:
        yield shape
    for part in parts_of(shape):
        yield from tasks_in(part)


def parts_of(shape: Shape) -> list[Shape]:
    parts = [*shape.get("chain", ()), *shape.get("group", ()), *shape.get("chord", ())]
    return [*parts, shape["body"]] if "body" in shape else parts


def _chain_in(body: str) -> list[Decoded] | None:
    return json.loads(body)[2].get("chain") if '"chain":' in body else None


def _chained(first: Shape, later: list[Decoded] | None) -> Shape:
    """Return the shape of `first` followed by `later`, which Celery lists in reverse order."""
    return {"chain": [first, *map(_shape_of, reversed(later))]} if later else first


def _shape_of(signature: Decoded) -> Shape:
    kind, kwargs = signature.get("subtask_type"), signature["kwargs"]
    if kind == "chord" and kwargs.get("body"):
        return {"chord": _shapes_of(kwargs["header"]), "body": _shape_of(kwargs["body"])}
    if kind in ("chain", "group"):
        return {kind: _shapes_of(kwargs["tasks"])}
    return {"id": signature["options"].get("task_id"), "task": signature["task"]}


def _shapes_of(tasks: Decoded | list[Decoded]) -> list[Shape]:
    if isinstance(tasks, dict):
        shape = _shape_of(tasks)
        return list(shape.get("group", [shape]))
    return [_shape_of(task) for task in tasks]
