"""Working out whether a wait is over, and with what value or error."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.errors import WaitTimeout
from taskqueues.model import error_results
from taskqueues.model.records import Member
from taskqueues.model.saved import Kind, Saved
from taskqueues.model.text import show
from taskqueues.store.functions import events
from taskqueues.store.workflows import chords

# The most bytes of result records to read for one call. It is far above the limit on the call's
# value, because a record also holds a date and, with `result_extended`, the task's arguments.
_RECORD_BYTES = 64 * 2**20


class Answer(NamedTuple):
    """The value or the error with which a wait ends, in the form of those fields of `Saved`."""

    value: str | None = None
    error: str | None = None


def is_over(sql: Sql, job_id: str, wait: Saved, now: datetime) -> bool:
    if wait.kind == Kind.CALL:
        return not chords.is_waiting(sql, wait.target or "")
    if wait.ends_by and wait.ends_by <= now:
        return True
    return wait.kind == Kind.EVENT and events.find(sql, wait.name, job_id) is not None


def answer_to(sql: Sql, job_id: str, wait: Saved, max_bytes: int) -> Answer:
    """Return the answer to a wait that is over."""
    if wait.kind == Kind.CALL:
        return _result_of_call(sql, wait, max_bytes)
    if wait.kind == Kind.SLEEP:
        return Answer()
    event = events.find(sql, wait.name, job_id)
    if event and not (wait.ends_by and wait.ends_by < event.emitted_at):
        return Answer(event.value)
    text = f"the event {show(wait.name)} was not emitted in time"
    timeout = error_results.of_exception("FAILURE", WaitTimeout.__module__, "WaitTimeout", [text])
    return Answer(error=timeout.record)


def _result_of_call(sql: Sql, wait: Saved, max_bytes: int) -> Answer:
    chord = chords.read(sql, wait.target or "", _RECORD_BYTES)
    if chord is None:
        return _refusal(f"the results of the call {show(wait.name)} have been pruned")
    for member in chord.members:
        if member.status in ("FAILURE", "REVOKED") and member.record:
            return Answer(error=member.record)
        if member.status != "SUCCESS":
            return _refusal(f"the called job {member.id} has no result; it may have raised Ignore")
    if sum(member.bytes for member in chord.members) <= _RECORD_BYTES:
        value = _values_in(json.loads(chord.nesting or "[]"), chord.members)
        if len(encoded := json.dumps(value, separators=(",", ":"))) <= max_bytes:
            return Answer(encoded)
    return _refusal(
        f"the result of the call {show(wait.name)} is over the limit of {max_bytes:,} bytes; "
        "return a reference to the data, or raise TASKQUEUES_MAX_PAYLOAD_BYTES"
    )


def _values_in(nesting: int | list[Any], members: Sequence[Member]) -> object:
    if isinstance(nesting, list):
        return [_values_in(each, members) for each in nesting]
    return json.loads(members[nesting].record or "{}").get("result")


def _refusal(reason: str) -> Answer:
    return Answer(error=error_results.failure(reason).record)
