"""Reading and saving a checkpoint. The job has one, and so has each step that saves any.

They are stored in one row. It holds the job's own value, unless a step has saved one. Then it holds
`{"taskqueues_checkpoints": {name: value}}`, with the latest last, and the job's own under "".
"""

import json

from taskqueues.model.messages.payload import Decoded
from taskqueues.model.saved import CHECKPOINT, OWNED, Kind, Saved, own_name
from taskqueues.running.functions.parts import Parts
from taskqueues.running.functions.writes import step_of

_SEVERAL, _OF_JOB = "taskqueues_checkpoints", ""


def read(parts: Parts) -> str:
    """Return the calling code's checkpoint as JSON."""
    stored, step = _stored(parts), step_of(parts.run)
    if step:
        row = parts.saved.get(CHECKPOINT)
        unowned = stored.get(_OF_JOB) if row and row.target != OWNED else None
        return json.dumps(stored.get(own_name(step.name), unowned))
    # A function may read it first, and then pass it to the step that was interrupted.
    ended = {own_name(x.name) for x in parts.saved.values() if x.name and _has_ended(x)}
    unfinished = (stored[name] for name in reversed(stored) if name not in ended)
    return json.dumps(stored.get(_OF_JOB, next(unfinished, None)))


def save(parts: Parts, value: str) -> None:
    step = step_of(parts.run)
    has_session = parts.session.is_for(step)
    with parts.committing:
        value = _with(parts, own_name(step.name) if step else _OF_JOB, value)
        rows = [Saved(CHECKPOINT, Kind.CHECKPOINT, value, OWNED)]
        # This also commits the writes from before the step, so later attempts must find it saved.
        if step and step.undo and step.name not in parts.saved:
            rows.append(Saved(step.name, Kind.STEP))
        parts.save(rows, with_session=has_session)
    if not step:  # the function is expected to go on from here, and so not to send them again
        parts.run.sent_outside_steps = None
    elif has_session:
        step.undo = None


def _has_ended(part: Saved) -> bool:
    """A row that this attempt has saved has no times. One that was opened again keeps its error."""
    return bool(part.ended_at if part.started_at else part.value or part.error)


def _with(parts: Parts, owner: str, value: str) -> str:
    """Return the row's new value. It drops the checkpoints of the steps that have succeeded."""
    others = {name: each for name, each in _stored(parts).items() if name != owner}
    if others:
        done = {own_name(each.name) for each in parts.saved.values() if each.name and each.value}
        others = {name: each for name, each in others.items() if name not in done}
    if owner == _OF_JOB and not others:
        return value
    return json.dumps({_SEVERAL: others | {owner: json.loads(value)}}, separators=(",", ":"))


def _stored(parts: Parts) -> Decoded:
    if not (saved := parts.saved.get(CHECKPOINT)):
        return {}
    value = json.loads(saved.value or "null")
    is_several = isinstance(value, dict) and value.keys() == {_SEVERAL}
    return dict(value[_SEVERAL]) if is_several else {_OF_JOB: value}
