"""Publishing the jobs that the relay has taken, with one Celery message per job or batch."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kombu.compression import get_encoder

from taskqueues.broker.connection import Broker
from taskqueues.db.engine import Database
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.messages.envelope import SENT_EVENT, message_of
from taskqueues.model.messages.payload import GARBLED, Decoded
from taskqueues.model.messages.stamp import BATCH_PREFIX, HEADER, stamp_for
from taskqueues.model.records import Lane, Taken
from taskqueues.model.text import first_line
from taskqueues.relay.sent_events import sent_events
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import put_back
from taskqueues.store.lifecycle.conclude import conclude_waiting

_BATCH_BYTES = 2**20
_EMPTY_BODY = "[[],{},{}]"


class _Message(NamedTuple):
    lane: Lane
    body: str
    # The rest of what kombu's `publish` takes.
    options: Decoded


def publish(
    db: Database, settings: Settings, broker: Broker, jobs: Sequence[Taken]
) -> Counter[Lane]:
    """Return how many messages went to each lane.

    A job whose stored message is garbled is marked as failed. If publishing raises an error, all
    the jobs are made pending again.
    """
    messages, garbled = [], []
    for pack in _packed(jobs):
        try:
            messages.append(_message_for(pack))
        except GARBLED as error:
            reason = f"its stored message is garbled ({first_line(error)})"
            garbled.append(Ending(pack[0].id, Outcome.FAILED, reason))
    if garbled:
        generations = [job.generation for job in jobs]
        db.transact(lambda sql: conclude_waiting(sql, settings, garbled, generations))
    try:
        with broker.link() as link:
            for event in sent_events(jobs):
                link.send_event("task-sent", event)
            link.push([(message.body, message.options) for message in messages])
    except Exception:
        put_back(db, jobs)
        raise
    return Counter(message.lane for message in messages)


def _packed(jobs: Sequence[Taken]) -> Iterator[list[Taken]]:
    """Group these jobs into batches. A partial batch is sent as it is, without waiting for more."""
    filling: dict[tuple[str, int, str], tuple[list[Taken], int]] = {}
    for job in jobs:
        if job.batch_size == 1:
            yield [job]
            continue
        key = job.queue, job.priority, job.task
        pack, size = filling.pop(key, ([], 0))
        pack.append(job)
        size += len(job.body)
        if len(pack) >= job.batch_size or size >= _BATCH_BYTES:
            yield pack
        else:
            filling[key] = pack, size
    for pack, _ in filling.values():
        yield pack


def _message_for(pack: list[Taken]) -> _Message:
    job = pack[0]
    if len(pack) == 1:
        body, (headers, properties) = job.body, message_of(job.payload)
    else:
        body, properties = _EMPTY_BODY, {}
        headers = {"lang": "py", "id": f"{BATCH_PREFIX}{uuid.uuid4()}", "task": job.task}
        headers["argsrepr"] = f"{len(pack)} jobs"
    if compression := properties.get("compression"):
        # Raise for an unknown compression here, where only this job fails, and not in the push.
        get_encoder(compression)
    for name in ("body", SENT_EVENT):
        properties.pop(name, None)
    # With no exchange this is a plain push, which needs no binding and leaves none behind.
    properties.update(exchange="", routing_key=job.queue, priority=job.priority)
    properties.update(content_type="application/json", content_encoding="utf-8")
    properties["headers"] = {**headers, HEADER: stamp_for(pack)}
    return _Message(Lane(job.queue, job.priority), body, properties)
