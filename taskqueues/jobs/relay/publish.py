"""Publishing rows as Celery messages."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from kombu.utils.json import loads
from sqlalchemy import Row

from taskqueues._text import first_line
from taskqueues.errors import BrokerUnavailable
from taskqueues.jobs.broker import Broker, Link
from taskqueues.jobs.claim import HEADER
from taskqueues.jobs.ending import end_jobs
from taskqueues.jobs.outbox import Outbox
from taskqueues.jobs.relay.lanes import TAKE_ROWS, put_back
from taskqueues.jobs.state import JobState

_GARBLED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def publish(outbox: Outbox, broker: Broker, jobs: Sequence[Row[Any]]) -> None:
    garbled: dict[str, str] = {}
    try:
        with broker.link() as link, link.producer.batch(2 * TAKE_ROWS):
            for job in jobs:
                try:
                    _publish(link, job)
                except _GARBLED as error:
                    garbled[job.id] = f"its stored message is garbled ({first_line(error)})"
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
    except _GARBLED:
        return None


def _publish(link: Link, job: Row[Any]) -> None:
    envelope = loads(job.envelope)
    stamp = {"ticket": job.ticket, "queued_at": job.queued_at.timestamp()}
    if job.revived:
        stamp["revived"] = True
    # With no exchange this is a plain push, which needs no binding and leaves none behind.
    link.producer.publish(
        job.body,
        exchange="",
        routing_key=job.queue,
        content_type="application/json",
        content_encoding="utf-8",
        headers={**envelope["headers"], "id": job.id, "task": job.task, HEADER: stamp},
        **{**envelope["properties"], "priority": job.priority},
    )
