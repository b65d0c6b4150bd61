"""Chords: a system job waits for the header's results, and sends the body as it completes."""

from collections.abc import Iterator
from typing import Any

from celery.result import ResultSet
from sqlalchemy import text

from taskqueues.parts import Outbox, outbox_of
from taskqueues.producer.collect import sending
from taskqueues.store.results import FROM_BOTH_TABLES, STATUS
from taskqueues.store.system import SystemTask

_ANY_UNFINISHED = text(f"""
    SELECT 1
    FROM (SELECT member_id AS id FROM taskqueues.chord_members WHERE chord_id = :chord_id) AS wanted
    {FROM_BOTH_TABLES}
    WHERE {STATUS} NOT IN ('SUCCESS', 'FAILURE', 'REVOKED') LIMIT 1
""")


def start_chord(outbox: Outbox, header: Any, body: Any) -> None:
    members = [result.as_tuple() for result in header.results]
    with sending(outbox) as batch:
        chord_id = JOIN_CHORD.send(outbox.app, header.id, members, body, countdown=_pause(0))
        batch.chords[chord_id] = sorted(set(_leaf_ids(header)))


def _leaf_ids(result: Any) -> Iterator[str]:
    if isinstance(result, ResultSet):
        for member in result.results:
            yield from _leaf_ids(member)
    else:
        yield result.id


def _pause(checks: int) -> float:
    """Seconds until the next check: about a tenth of the time waited so far, up to five."""
    return min(0.2 * 1.1 ** min(checks, 100), 5)


def _join_chord(task: Any, group_id: str, members: list[Any], body: Any) -> None:
    if outbox_of(task.app).db.execute(_ANY_UNFINISHED, chord_id=task.request.id):
        raise task.retry(countdown=_pause(task.request.retries))
    task.app.tasks["celery.chord_unlock"](group_id, body, result=members)


JOIN_CHORD = SystemTask("taskqueues-join-chord", _join_chord)
