"""Formats the parts of a durable function for operators, and emits the events that they type.

`model/saved.py` says what a part is.
"""

import json
from contextlib import suppress

from taskqueues.api.jobs import Jobs
from taskqueues.db.sql import Sql
from taskqueues.errors import GARBLED, TaskQueuesError
from taskqueues.model.messages.canvases import Shape
from taskqueues.model.messages.exceptions import DETAILS
from taskqueues.model.records import HIDDEN
from taskqueues.model.saved import Kind, shown_name
from taskqueues.model.text import first_line, printable, show
from taskqueues.store.functions import events
from taskqueues.store.functions.queries import SavedPart

VALUE_LENGTH = 200


def shown_part(part: SavedPart, job_is_live: bool) -> Shape:
    value = part.value and _shown_value(part.value)
    if part.kind == Kind.FIRST and part.value:
        value = _shown_winner(part.value)
    elif part.is_hidden and value:
        value = HIDDEN
    return {
        "kind": part.kind,
        "name": shown_name(part.name),
        "state": _state_of(part, job_is_live),
        "started_at": part.started_at,
        "ended_at": part.ended_at,
        "ends_by": part.ends_by,
        "value": value,
        "error": part.error and _cut(_error_line(part.error)),
        # The id of what a deferred part has sent.
        **({"sent_id": part.ended_at and part.target} if part.kind == Kind.DEFER else {}),
    }


def _state_of(part: SavedPart, job_is_live: bool) -> str:
    if part.error or part.ended_at:
        return "failed" if part.error else "done"
    if part.kind == Kind.DEFER:
        return "future" if job_is_live else "skipped"
    if not job_is_live:
        return "cut_off"
    return "waiting" if part.is_awaited and part.kind != Kind.STEP else "started"


def _shown_winner(encoded: str) -> str:
    with suppress(*GARBLED):
        return shown_name(json.loads(encoded)).replace(":", " ", 1)
    return _cut(encoded)


def emit_typed(sql: Sql, jobs: Jobs, name: str, text: str | None, to: str | None) -> str:
    """Emit an event whose value the operator typed as JSON, and return a message to show them."""
    try:
        value = None if text is None else json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise TaskQueuesError(
            f"the value {show(text)} is not JSON ({first_line(error)}); "
            'write it like {"by": "ops"}, 7 or "text", with the double quotes'
        ) from None
    if jobs.emit(name, value, to=to):
        return f"Sent {show(name)} to job {show(to)}." if to else f"Emitted {show(name)}."
    if to:
        raise TaskQueuesError(
            f"job {show(to)} has ended for good, so it cannot receive {show(name)}"
        )
    stored = events.value_for_all(sql, name)
    first = f": {printable(_shown_value(stored))}" if stored else "."
    return f"{show(name)} already has a value, which stands{first}"


def _shown_value(encoded: str) -> str:
    """Make a stored JSON value readable.

    Values are stored with non-ASCII characters escaped. We unescape a short value, and truncate a
    long one as it is, since only its start may have been read.
    """
    if len(encoded) <= VALUE_LENGTH:
        with suppress(*GARBLED):
            return json.dumps(json.loads(encoded), ensure_ascii=False)
    return _cut(encoded)


def _cut(text: str) -> str:
    return text if len(text) <= VALUE_LENGTH else f"{text[:VALUE_LENGTH]} [...]"


def _error_line(record: str) -> str:
    try:
        error = json.loads(record)["result"]
        args = error["exc_message"]
        message = ", ".join(map(str, args)) if isinstance(args, list) else args
        return f"{error['exc_type']}: {error.get(DETAILS, {}).get('text', message)}"
    except GARBLED:
        return record
