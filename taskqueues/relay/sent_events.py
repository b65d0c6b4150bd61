"""Celery's `task-sent` event. The relay sends it, so a rolled-back job never gets one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from taskqueues.model.messages.envelope import SENT_EVENT, message_of
from taskqueues.model.messages.payload import GARBLED, Decoded
from taskqueues.model.records import Taken

_HEADERS = ("root_id", "parent_id", "retries", "eta", "expires")


def sent_events(jobs: Sequence[Taken]) -> Iterator[Decoded]:
    """Yield the event's fields for each job whose producer had `task_send_sent_event` on."""
    for job in jobs:
        if SENT_EVENT in job.envelope:
            # `messages.publish` marks a garbled job as failed.
            with suppress(*GARBLED):
                headers, _ = message_of(job.payload)
                yield {
                    **{"uuid": job.id, "name": job.task},
                    **{"args": headers.get("argsrepr"), "kwargs": headers.get("kwargsrepr")},
                    **{"queue": job.queue, "exchange": "", "routing_key": job.queue},
                    **{name: headers.get(name) for name in _HEADERS},
                }
