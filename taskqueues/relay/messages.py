"""Publishing the jobs that the relay has taken, with one Celery message per job or batch."""

from collections import Counter
from collections.abc import Iterator, Sequence

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker
from taskqueues.broker.messages import message_for
from taskqueues.db.engine import Database
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.records import Lane, Taken
from taskqueues.model.text import first_line
from taskqueues.relay.sent_events import sent_events
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import put_back
from taskqueues.store.lifecycle.conclude import conclude_waiting

_BATCH_BYTES = 2**20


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


def _packed(jobs: Sequence[Taken]) -> Iterator[list[Taken]]:
    """Group these jobs into batches. A partial batch is sent as it is, without waiting for more."""
    filling: dict[tuple[Lane, str, str | None], tuple[list[Taken], int]] = {}
    for job in jobs:
        if job.batch_size == 1 or job.place is not None:
            yield [job]
            continue
        key = job.lane, job.task, job.detour
        pack, size = filling.pop(key, ([], 0))
        pack.append(job)
        size += len(job.body)
        if len(pack) >= job.batch_size or size >= _BATCH_BYTES:
            yield pack
        else:
            filling[key] = pack, size
    for pack, _ in filling.values():
        yield pack
