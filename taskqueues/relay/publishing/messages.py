"""Pushing queued jobs to Redis, with one Celery message for each pack of jobs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker
from taskqueues.broker.tickets import message_for
from taskqueues.db.engine import Database
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.messages.envelope import SENT_EVENT, message_of
from taskqueues.model.messages.payload import GARBLED, Decoded
from taskqueues.model.records import Lane, Taken
from taskqueues.model.text import first_line
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import put_back
from taskqueues.store.lifecycle.conclude import conclude_waiting

_HEADERS = ("root_id", "parent_id", "retries", "eta", "expires")


def sent_events(jobs: Sequence[Taken]) -> Iterator[Decoded]:
    """Yield a `task-sent` event for each job whose producer had `task_send_sent_event` on."""
    for job in jobs:
        if SENT_EVENT in job.envelope:
            # Skip a job whose stored message is garbled. `publish` marks it as failed.
            with suppress(*GARBLED):
                headers, _ = message_of(job.payload)
                yield {
                    "uuid": job.id,
                    "name": job.task,
                    "args": headers.get("argsrepr"),
                    "kwargs": headers.get("kwargsrepr"),
                    "queue": job.queue,
                    "exchange": "",
                    "routing_key": job.queue,
                    **{name: headers.get(name) for name in _HEADERS},
                }


def publish(
    db: Database, settings: Settings, broker: Broker, packs: Sequence[Sequence[Taken]]
) -> Counter[Lane]:
    """Push a message for each pack, and return how many went to each lane's own list.

    A job whose stored message is garbled is marked as failed. If the push raises an error, all the
    jobs are made pending again.
    """
    messages, garbled, jobs = [], [], [job for pack in packs for job in pack]
    for pack in packs:
        try:
            messages.append(message_for(pack))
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
            lists.push(link, messages)
    except Exception:
        put_back(db, jobs)
        raise
    return Counter(message.lane for message in messages if not message.detour)
