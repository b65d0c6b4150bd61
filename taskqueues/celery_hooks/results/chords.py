"""Sending a chord's body once its members have finished, or failing it."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from celery import Celery, Signature, Task, states
from celery.exceptions import ChordError
from celery.result import AsyncResult, GroupResult, ResultSet

from taskqueues.celery_hooks.parts import parts_of
from taskqueues.model.ids import new_id
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.messages.results import decode
from taskqueues.model.records import NewChord, ReadyChord
from taskqueues.model.signatures import step_ids
from taskqueues.model.writes import Writes
from taskqueues.producer.collect import Collector, collecting
from taskqueues.store.workflows import chords
from taskqueues.worker.run import current_run

logger = logging.getLogger("taskqueues.celery_hooks.chords")

# Celery revokes the tasks of a failed chord's group. That would hide the error, and workers would
# remember it when the chord is retried.
is_failing_a_chord: ContextVar[bool] = ContextVar("taskqueues_failing_chord", default=False)


def new_chord(header: GroupResult, body: Signature, max_bytes: int) -> NewChord:
    member_ids: list[str] = []

    def positions(result: AsyncResult | ResultSet) -> object:
        if isinstance(result, ResultSet):
            return [positions(member) for member in result.results]
        member_ids.append(result.id)
        return len(member_ids) - 1

    nesting = positions(header)
    nested = any(isinstance(member, ResultSet) for member in header.results)
    return NewChord(
        new_id(),
        header.id,
        body.id,
        to_json(body, "the chord's body", max_bytes),
        member_ids,
        json.dumps(nesting) if nested else None,
        list(_steps_after(body)),
    )


def leaves_of(result: AsyncResult | ResultSet) -> Iterator[AsyncResult]:
    if isinstance(result, ResultSet):
        for member in result.results:
            yield from leaves_of(member)
    else:
        yield result


def start_body(app: Celery, parent: Decoded, chord: ReadyChord) -> Writes | None:
    """Return what starts the body, or None if the chord is to fail. That takes a job of its own."""
    if _error_of(app, chord):
        return None
    try:
        return _send_body(app, chord, parent)
    except Exception:
        logger.exception("The body of chord %r could not be sent", chord.group_id)
        return None


def finish(task: Task, chord_id: str) -> None:
    """Close a chord for which no last member could. Its row stays locked until this job commits."""
    app, run = task.app, current_run()
    assert run
    transaction = run.wait_out(run.session.open).transaction
    chords.recount(transaction, chord_id)
    chord = chords.lock_ready(transaction, chord_id, parts_of(app).settings.max_result_bytes)
    if chord is None:
        return
    error = _error_of(app, chord)
    try:
        if error is None:
            run.follow_ups.writes = _send_body(app, chord, {"parent_id": chord.members[-1].id})
    except Exception as cause:  # noqa: BLE001 - it becomes the chord's error
        error = _caused(f"Callback error: {cause!r}", cause)
    if error:
        run.follow_ups.writes.cause_id = chord_id
        body = from_json(chord.body)
        _fail(app, body, error, chords.outer_bodies(transaction, chord_id))
        # Celery passes over the steps inside a body that is a chain or a chord.
        for step_id in set(_steps_after(body)) - run.follow_ups.writes.results.keys():
            app.backend.store_result(step_id, error, states.FAILURE)
    chords.close(transaction, chord_id, started=error is None)


def _send_body(app: Celery, chord: ReadyChord, parent: Decoded) -> Writes:
    values = [decode(member.id, member.result)["result"] for member in chord.members]
    if chord.nesting:
        nesting = json.loads(chord.nesting)
        added_later = values[len(list(_flattened(nesting))) :]
        values = [*_nested(nesting, values), *added_later]
    parts, body = parts_of(app), app.signature(from_json(chord.body))
    collector = Collector(
        parts.db.url, continues=True, max_bytes=2 * parts.settings.max_result_bytes
    )
    with collecting(collector):
        body.apply_async((values,), **{k: v for k, v in parent.items() if not body.options.get(k)})
    return collector.writes


def _error_of(app: Celery, chord: ReadyChord) -> ChordError | None:
    for member in chord.members:
        if member.status in states.PROPAGATE_STATES:
            cause = app.backend.exception_to_python(decode(member.id, member.result)["result"])
            return _caused(f"Dependency {member.id} raised {cause!r}", cause)
        if member.status != states.SUCCESS:
            return ChordError(f"The result of dependency {member.id} has been forgotten")
    size, limit = sum(each.bytes for each in chord.members), parts_of(app).settings.max_result_bytes
    if size > limit:
        return ChordError(
            f"The members' results take {size:,} bytes, over the limit of {limit:,}; "
            "return references to the data, or raise TASKQUEUES_MAX_RESULT_BYTES"
        )
    return None


def _fail(app: Celery, body: Decoded, error: ChordError, outer_bodies: Sequence[str]) -> None:
    # Celery hands a chord's errbacks down to the chords in its header. They are called once, when
    # the outermost fails.
    theirs = [_identity(each) for outer in outer_bodies for each in _errbacks_in(from_json(outer))]
    for options in _all_options(body):
        if errbacks := options.get("link_error"):
            options["link_error"] = [each for each in errbacks if _identity(each) not in theirs]
    failing = is_failing_a_chord.set(True)
    try:
        raise error
    except ChordError:
        app.backend.chord_error_from_stack(app.signature(body), error)
    finally:
        is_failing_a_chord.reset(failing)


def _caused(message: str, cause: BaseException) -> ChordError:
    error = ChordError(message)
    error.__cause__ = cause
    return error


def _steps_after(body: Decoded) -> Iterator[str]:
    return step_ids([body, body["options"].get("chain")])


def _all_options(signatures: object) -> Iterator[Decoded]:
    if isinstance(signatures, list):
        for signature in signatures:
            yield from _all_options(signature)
    elif isinstance(signatures, dict):
        yield signatures["options"]
        if signatures.get("subtask_type"):
            yield from _all_options(
                [signatures["kwargs"].get(k) for k in ("tasks", "header", "body")]
            )


def _errbacks_in(body: Decoded) -> list[Decoded]:
    """Return those that Celery calls when the body's chord fails."""
    members = body["kwargs"]["tasks"] if body.get("subtask_type") == "group" else []
    return [each for part in (body, *members) for each in part["options"].get("link_error") or ()]


def _identity(errback: Decoded) -> object:
    return errback["task"], errback["args"], errback["kwargs"]


def _nested(nesting: list[Any], values: list[object]) -> list[object]:
    return [_nested(each, values) if isinstance(each, list) else values[each] for each in nesting]


def _flattened(nesting: list[Any]) -> Iterator[int]:
    for each in nesting:
        yield from _flattened(each) if isinstance(each, list) else [each]
