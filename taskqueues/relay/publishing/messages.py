"""Publishing the jobs that the relay has taken, with one Celery message for each pack."""

from collections import Counter
from collections.abc import Sequence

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


def publish(
    db: Database, settings: Settings, broker: Broker, packs: Sequence[Sequence[Taken]]
) -> Counter[Lane]:
    """Return how many messages went to each lane.

    A job whose stored message is garbled is marked as failed. If publishing raises an error, all
    the jobs are made pending again.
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
