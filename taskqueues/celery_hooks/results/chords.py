"""Sending a chord's body once its members have finished."""

import json
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from celery import Celery, Signature, states
from celery.exceptions import ChordError
from celery.result import AsyncResult, GroupResult, ResultSet

from taskqueues.model.ids import new_id
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.messages.results import decode
from taskqueues.model.records import NewChord, ReadyChord, Writes
from taskqueues.model.signatures import step_ids
from taskqueues.producer.collect import Collector, collecting
from taskqueues.servers.interface import servers_of

logger = logging.getLogger(__name__)

# True while we fail a chord, to suppress the `revoke` that Celery then sends for its group's tasks.
# Revoking would hide the real error, and workers would still remember it when the chord is retried.
is_failing_a_chord: ContextVar[bool] = ContextVar("taskqueues_failing_chord", default=False)


def new_chord(header: GroupResult, body: Signature, max_bytes: int) -> NewChord:
    member_ids, nesting = members_of(header)
    nested = any(isinstance(member, ResultSet) for member in header.results)
    return NewChord(
        new_id(),
        header.id,
        body.id,
        to_json(body, "the chord's body", max_bytes),
        member_ids,
        json.dumps(nesting) if nested else None,
        list(steps_after(body)),
    )


def members_of(whole: AsyncResult | ResultSet) -> tuple[list[str], object]:
    """Flatten a result, or nested groups of results, into a list of ids.

    Also return the nesting, as indexes into that list. For a group that holds one result and an
    inner group of two, the nesting is `[0, [1, 2]]`.
    """
    member_ids: list[str] = []

    def positions(result: AsyncResult | ResultSet) -> object:
        if isinstance(result, ResultSet):
            return [positions(member) for member in result.results]
        member_ids.append(result.id)
        return len(member_ids) - 1

    return member_ids, positions(whole)


def leaves_of(result: AsyncResult | ResultSet) -> Iterator[AsyncResult]:
    """Yield the single results in `result`, flattening any nested groups."""
    if isinstance(result, ResultSet):
        for member in result.results:
            yield from leaves_of(member)
    else:
        yield result


def start_body(app: Celery, parent: Decoded, chord: ReadyChord) -> Writes | None:
    """Return the writes that send the chord's body, or None if the chord must fail.

    After None, the store enqueues a `FINISH_CHORD` job, which fails the chord (`system/chords.py`).
    """
    if error_of(app, chord):
        return None
    try:
        return send_body(app, chord, parent)
    except Exception:
        logger.exception("The body of chord %r could not be sent", chord.group_id)
        return None


def send_body(app: Celery, chord: ReadyChord, parent: Decoded) -> Writes:
    """Call the body with the members' results, and return the writes for the caller to commit.

    `parent` has the options that the body inherits, such as `parent_id`, unless it sets them
    itself.
    """
    values = [decode(member.id, member.result)["result"] for member in chord.members]
    if chord.nesting:
        nesting = json.loads(chord.nesting)
        added_later = values[len(list(_flattened(nesting))) :]
        values = [*_nested(nesting, values), *added_later]
    servers, body = servers_of(app), app.signature(from_json(chord.body))
    collector = Collector(
        servers.database_url, continues=True, max_bytes=2 * servers.settings.max_result_bytes
    )
    if parent.get("headers") and body.options.get("headers"):
        body.set(headers={**parent["headers"], **body.options["headers"]})
    with collecting(collector):
        body.apply_async((values,), **{k: v for k, v in parent.items() if not body.options.get(k)})
    return collector.writes


def error_of(app: Celery, chord: ReadyChord) -> ChordError | None:
    """Return the error with which the chord must fail, or None if its body can run."""
    for member in chord.members:
        if member.status in states.PROPAGATE_STATES:
            cause = app.backend.exception_to_python(decode(member.id, member.result)["result"])
            return caused(f"Dependency {member.id} raised {cause!r}", cause)
        if member.status == states.PENDING:
            return ChordError(f"The result of dependency {member.id} has been forgotten")
        if member.status != states.SUCCESS:
            return ChordError(f"Dependency {member.id} raised Ignore in the state {member.status}")
    size = sum(each.bytes for each in chord.members)
    limit = servers_of(app).settings.max_result_bytes
    if size > limit:
        return ChordError(
            f"The members' results take {size:,} bytes, over the limit of {limit:,}; "
            "return references to the data, or raise TASKQUEUES_MAX_RESULT_BYTES"
        )
    return None


def caused(message: str, cause: BaseException) -> ChordError:
    error = ChordError(message)
    error.__cause__ = cause
    return error


def steps_after(body: Decoded) -> Iterator[str]:
    """Yield the ids of the body's steps, and of the steps that are chained after it."""
    return step_ids([body, body["options"].get("chain")])


def _nested(nesting: list[Any], values: list[object]) -> list[object]:
    """Arrange `values` as the header's groups were nested. `nesting` has lists of their indexes."""
    return [_nested(each, values) if isinstance(each, list) else values[each] for each in nesting]


def _flattened(nesting: list[Any]) -> Iterator[int]:
    for each in nesting:
        yield from _flattened(each) if isinstance(each, list) else [each]
