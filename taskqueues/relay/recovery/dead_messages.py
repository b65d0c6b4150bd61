"""Removing *dead* messages: those whose jobs have expired, been cancelled or been rescheduled.

A message names its job's *generation*, a number that changes when the job is rescheduled or moved.
The message is dead once no waiting job has that generation, and a worker that gets it drops it. But
in a queue that nobody consumes, dead messages would pile up: each one stops counting towards the
queue's window, so the relay publishes another.
"""

from queue import SimpleQueue

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker, RedisLink
from taskqueues.db.sql import Sql
from taskqueues.model.messages.ticket import ticket_of
from taskqueues.settings import Settings
from taskqueues.store.dispatch import queues

# A sweep reads at most this many pages. Only plain Celery messages can make a list longer.
_PAGE, _PAGES = 100, 20


class DeadMessages:
    def __init__(self, db: Sql, settings: Settings, broker: Broker) -> None:
        self._db = db
        self._pause = settings.broker_audit_seconds
        self._broker = broker
        self._to_watch: SimpleQueue[set[str]] = SimpleQueue()
        # For each watched queue: how many more messages its lists held after the last sweep than
        # its queued jobs account for. Those may be plain Celery messages, so the queue is swept
        # again only when this number grows.
        self._surplus: dict[str, int] = {}

    def watch(self, names: set[str]) -> None:
        """Start watching these queues, which have messages. Any thread may call this."""
        if not names <= self._surplus.keys():
            self._to_watch.put(names)

    def run_once(self) -> float:
        while not self._to_watch.empty():
            self._surplus = dict.fromkeys(self._to_watch.get(), 0) | self._surplus
        names = list(self._surplus)
        with self._broker.link() as link:
            lengths = lists.queue_lengths(link, names)
            alive = queues.count_messages(self._db, names) if names else {}
            for name, length in zip(names, lengths, strict=True):
                surplus = length - alive[name]
                if surplus > self._surplus[name]:
                    surplus -= sum(self._sweep(link, key) for key in link.list_keys(name))
                self._surplus[name] = max(surplus, 0)
                if not length and not alive[name]:
                    del self._surplus[name]
        return self._pause

    def _sweep(self, link: RedisLink, key: str) -> int:
        """Remove the dead messages from one list, and return how many there were."""
        removed = kept = 0
        for _ in range(_PAGES):
            page = lists.page(link, key, kept, _PAGE)
            tickets = [(message, ticket) for message in page if (ticket := ticket_of(message))]
            ids = [job_id for _, ticket in tickets for job_id in ticket.ids]
            waiting = queues.waiting_generations(self._db, ids) if ids else set()
            dead = [
                message for message, ticket in tickets if waiting.isdisjoint(ticket.generations)
            ]
            lists.remove(link, key, dead)
            removed, kept = removed + len(dead), kept + len(page) - len(dead)
            if len(page) < _PAGE:
                break
        return removed
