"""Pushing the tickets of queued jobs to Redis."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from taskqueues.broker import tickets
from taskqueues.broker.connection import Broker
from taskqueues.broker.tickets import Outgoing
from taskqueues.db.sql import Sql
from taskqueues.errors import GARBLED
from taskqueues.model.batching import MOST_BYTES
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.messages.ticket import ticket_for
from taskqueues.model.records import Taken
from taskqueues.store.dispatch.lanes import put_back
from taskqueues.store.queries import report

_HEADERS = ("root_id", "parent_id", "retries", "eta", "expires")


def by_ticket(jobs: Sequence[Taken]) -> tuple[list[list[Taken]], list[Taken]]:
    """Group the jobs by the ticket that they are to share, in the order of each one's first job.

    Return the groups that are ready, and the jobs of the batches that may wait for more.
    """
    groups: list[list[Taken]] = []
    filling: dict[Hashable, list[Taken]] = {}
    sizes: dict[Hashable, int] = defaultdict(int)
    for job in jobs:
        if not (job.batch_size and job.patience):
            groups.append([job])
            continue
        kind = job.queue, job.priority, job.task, job.detour
        if kind not in filling:
            groups.append(filling.setdefault(kind, []))
        filling[kind].append(job)
        sizes[kind] += job.bytes
        if len(filling[kind]) >= job.batch_size or sizes[kind] >= MOST_BYTES:
            del filling[kind], sizes[kind]
    waiting = [each for each in filling.values() if all((job.wait_left or 0) > 0 for job in each)]
    left_out = set(map(id, waiting))
    ready = [group for group in groups if id(group) not in left_out]
    return ready, [job for group in waiting for job in group]


def publish(sql: Sql, broker: Broker, groups: Sequence[Sequence[Taken]]) -> None:
    """Push a ticket for each group. If that fails, make the jobs pending again."""
    jobs = [job for group in groups for job in group]
    messages = [Outgoing(ticket_for(x), x[0].lane, x[0].detour, x[0].place) for x in groups]
    try:
        events = list(_sent_events(sql, jobs))
        with broker.link() as link:
            for event in events:
                link.send_event("task-sent", event)
            tickets.push(link, messages)
    except Exception:
        put_back(sql, [job.id for job in jobs], [job.generation for job in jobs])
        raise


def _sent_events(sql: Sql, jobs: Sequence[Taken]) -> Iterator[Decoded]:
    queues = {job.id: job.queue for job in jobs if job.wants_sent_event}
    for payload in report.payloads(sql, queues):
        with suppress(*GARBLED):  # the worker fails such a job
            headers, _ = message_of(payload)
            yield {
                "uuid": payload.id,
                "name": payload.task,
                "args": headers.get("argsrepr"),
                "kwargs": headers.get("kwargsrepr"),
                "queue": queues[payload.id],
                "exchange": "",
                "routing_key": queues[payload.id],
                **{name: headers.get(name) for name in _HEADERS},
            }
