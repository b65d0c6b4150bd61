"""Deciding when a worker fetches from Redis, and from which queues."""

from celery.worker import state
from celery.worker.consumer import Consumer
from kombu import Message

from taskqueues.celery_hooks.patches import transport
from taskqueues.model.detours import is_detour
from taskqueues.model.messages.ticket import stamp_in
from taskqueues.model.records import Lane
from taskqueues.worker.fetching import FetchPlanner
from taskqueues.worker.main.process import main_process_of
from taskqueues.worker.subscriptions import DetourListener


def free_places(consumer: Consumer) -> int:
    """Return how many more messages the pool could run at once."""
    pool = consumer.pool
    # In Celery 5.5, a gevent pool's `num_processes` counts only the greenlets that are running.
    size = pool.limit if pool.is_green else pool.num_processes
    most = getattr(consumer.controller, "max_concurrency", None)  # under --autoscale
    return int(most or size) - len(state.reserved_requests)


class Intake:
    """The `FetchPolicy` (`celery_hooks/patches/transport.py`) of one connection to Redis."""

    def __init__(self, consumer: Consumer) -> None:
        self._main = main_process_of(consumer.controller)
        self._consumer = consumer
        self._prefetches = not consumer.app.conf.worker_disable_prefetch
        self._tasks = tasks = consumer.task_consumer
        rotates = transport.has_default_order(tasks.channel)
        self._fetching = FetchPlanner(
            self._main.resources, tasks.channel.priority_steps, rotates=rotates
        )
        self.detours = DetourListener(tasks, consumer.hostname, consumer.app.tasks, self._serves)
        transport.adapt(tasks.channel, self)

    def has_room(self) -> bool:
        """Say whether to fetch now, under `worker_disable_prefetch`, which Celery 5.5 lacks."""
        # In a cold shutdown, the worker would otherwise fetch the jobs that it has just requeued.
        if self._main.supervisor.is_stopping_all:
            return False
        return self._prefetches or free_places(self._consumer) > 0

    def plan(self, queues: list[str]) -> list[list[str]]:
        if self._main.poller:
            self._main.poller.note_fetch()
        return self._fetching.plan(
            [q for q in queues if not is_detour(q) or self.detours.is_ours(q)]
        )

    def note_source(self, queue: str) -> None:
        self._main.last_source = queue

    def note_message(self, message: Message) -> None:
        """Count a fetched message towards the round-robin of queues and fair shares."""
        priority, stamp = message.properties.get("priority"), stamp_in(message.headers)
        lane = Lane(self._main.last_source, priority if isinstance(priority, int) else 0)
        share, weight = (stamp.share, stamp.weight) if stamp else ("", 1)
        self._fetching.note(lane, share, weight)

    def _serves(self, queue: str) -> bool:
        return queue in self._main.matched_queues or bool(self._tasks.consuming_from(queue))
