"""The system task that finishes a chord when its last member could not.

Normally the last member sends the chord's body as it commits. This task runs instead if a member
has failed, if the body could not be sent, or to count members that have `outbox=False`.
"""

from collections.abc import Iterator, Sequence

from celery import Celery, Task, states
from celery.exceptions import ChordError

from taskqueues.celery_hooks.results.chords import (
    caused,
    error_of,
    is_failing_a_chord,
    send_body,
    steps_after,
)
from taskqueues.model.ids import new_id
from taskqueues.model.messages.payload import Decoded, from_json
from taskqueues.producer.options import HANDED_DOWN, NO_SENDERS_TAGS
from taskqueues.running.run import current_run
from taskqueues.servers.connections import connections_of
from taskqueues.store.queries.ends import any_payload
from taskqueues.store.workflows import chords
from taskqueues.system.on_behalf import resend_with_headers_of


def finish(task: Task, chord_id: str) -> None:
    """Send the chord's body, or fail the chord. Do nothing while members are still to end.

    The chord's row stays locked until this task's own job commits.
    """
    app, run = task.app, current_run()
    assert run
    transaction = run.retry_during_outage(run.transaction.open).transaction
    chords.recount(transaction, chord_id)
    chord = chords.lock_ready(transaction, chord_id, connections_of(app).settings.max_result_bytes)
    if chord is None:
        return
    member = any_payload(transaction, [each.id for each in chord.members])
    if member and resend_with_headers_of(member, task, chord_id):
        return
    error = error_of(app, chord)
    try:
        if error is None:
            run.follow_ups.writes = send_body(app, chord, {"parent_id": chord.members[-1].id})
    except Exception as cause:  # noqa: BLE001 - it becomes the chord's error
        error = caused(f"Callback error: {cause!r}", cause)
    if error:
        run.follow_ups.writes.cause_id = chord_id
        body = from_json(chord.body)
        _fail(app, body, error, chords.outer_bodies(transaction, chord_id))
        # Celery does not fail the steps inside a body that is a chain or a chord, so do that here.
        for step_id in set(steps_after(body)) - run.follow_ups.writes.results.keys():
            app.backend.store_result(step_id, error, states.FAILURE)
    chords.close(transaction, chord_id, started=error is None)


def _fail(app: Celery, body: Decoded, error: ChordError, outer_bodies: Sequence[str]) -> None:
    """Have Celery store the error for the body, and call the chord's errbacks.

    `outer_bodies` has the bodies of the chords that contain this one.
    """
    # Celery copies a chord's errbacks to the chords in its header. Remove those copies, so that
    # each errback is called only once, when the outermost chord fails.
    theirs = [_identity(each) for outer in outer_bodies for each in _errbacks_in(from_json(outer))]
    # Celery links an errback to the innermost body, but looks for it only on the outermost.
    if body.get("subtask_type") == "chord":
        found = _errbacks_in(body)
        identities = [_identity(each) for each in found]
        body["options"]["link_error"] = [
            each for at, each in enumerate(found) if _identity(each) not in identities[:at]
        ]
    tags = _tags_of(body)
    for options in _all_options(body):
        if errbacks := options.get("link_error"):
            options["link_error"] = [each for each in errbacks if _identity(each) not in theirs]
            for errback in errbacks if tags else ():
                errback["options"].setdefault(HANDED_DOWN["tags"], tags)
    # A chain has no id of its own, and older versions of Celery would store its error under None.
    body["options"]["task_id"] = body["options"].get("task_id") or new_id()
    # Celery reads the traceback from the exception that is being handled, so raise it first.
    failing = is_failing_a_chord.set(True)
    try:
        raise error
    except ChordError:
        app.backend.chord_error_from_stack(app.signature(body), error)
    finally:
        is_failing_a_chord.reset(failing)


def _tags_of(body: Decoded) -> Decoded:
    """Return the tags that all steps of a body have. Its errbacks inherit these."""
    found = [x[HANDED_DOWN["tags"]] for x in _all_options(body) if x.get(NO_SENDERS_TAGS)]
    first = found[0] if found else {}
    return {k: v for k, v in first.items() if all(each.get(k) == v for each in found)}


def _all_options(signatures: object) -> Iterator[Decoded]:
    """Yield the options of each signature, including those nested in chains, groups and chords."""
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
    """Return the errbacks to call when the chord with this body fails."""
    kind, own = body.get("subtask_type"), list(body["options"].get("link_error") or ())
    if kind == "chord":
        return own + _errbacks_in(body["kwargs"]["body"])
    members = body["kwargs"]["tasks"] if kind == "group" else []
    return own + [each for member in members for each in _errbacks_in(member)]


def _identity(errback: Decoded) -> object:
    return errback["task"], errback["args"], errback["kwargs"]
