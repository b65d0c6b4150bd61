"""Publishing rows as Celery messages, one a job or one a batch."""

import json
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from taskqueues._text import first_line
from taskqueues.broker import Broker, Link
from taskqueues.errors import BrokerUnavailable
from taskqueues.messages.envelope import message_of
from taskqueues.messages.payload import GARBLED
from taskqueues.parts import Outbox
from taskqueues.store.claim import HEADER
from taskqueues.store.end import end_jobs
from taskqueues.store.lanes import TAKE_ROWS, put_back
from taskqueues.store.records import JobState

_BATCH_BYTES = 2**20
_EMPTY_BODY = "[[],{},{}]"


def publish(outbox: Outbox, broker: Broker, jobs: Sequence[Any]) -> None:
    garbled: dict[str, str] = {}
    try:
        with broker.link() as link, link.producer.batch(2 * TAKE_ROWS):
            for pack in _packed(jobs):
                try:
                    _publish_batch(link, pack) if len(pack) > 1 else _publish_one(link, pack[0])
                except GARBLED as error:
                    garbled[pack[0].id] = f"its stored message is garbled ({first_line(error)})"
    except BrokerUnavailable:
        put_back(outbox.db, jobs)
        raise
    for job_id, reason in garbled.items():
        end = partial(end_jobs, outbox, ids=[job_id], state=JobState.FAILED, reason=reason)
        outbox.db.transact(end)


def published_at(message: bytes) -> float | None:
    """Return when a message in Redis was taken from its row, if it is a job's."""
    try:
        return float(json.loads(message)["headers"][HEADER]["queued_at"])
    except GARBLED:
        return None


def _packed(jobs: Sequence[Any]) -> Iterator[list[Any]]:
    """Pack what is at hand. A job never waits for company."""
    filling: dict[tuple[str, int, str], tuple[list[Any], int]] = {}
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


def _publish_one(link: Link, job: Any) -> None:
    headers, properties = message_of(job.id, job.task, job.envelope, job.body)
    headers[HEADER] = {"ticket": job.ticket, "queued_at": job.queued_at}
    if job.revived:
        headers[HEADER]["revived"] = True
    _push(link, job, job.body, headers, properties)


def _publish_batch(link: Link, jobs: list[Any]) -> None:
    first = jobs[0]
    stamp = {"batch": [[job.id, job.ticket] for job in jobs], "queued_at": first.queued_at}
    headers = {"lang": "py", "id": f"batch-{uuid.uuid4()}", "task": first.task, HEADER: stamp}
    _push(link, first, _EMPTY_BODY, {**headers, "argsrepr": f"{len(jobs)} jobs"}, {})


def _push(link: Link, job: Any, body: str, headers: Any, properties: Any) -> None:
    # With no exchange this is a plain push, which needs no binding and leaves none behind.
    link.producer.publish(
        body,
        exchange="",
        routing_key=job.queue,
        content_type="application/json",
        content_encoding="utf-8",
        headers=headers,
        **{**properties, "priority": job.priority},
    )
