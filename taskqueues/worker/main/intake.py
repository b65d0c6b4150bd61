"""Deciding when a worker fetches from Redis, and from which queues."""

from celery import Task
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu import Message

from taskqueues.celery_hooks.patches import transport
from taskqueues.model.detours import is_detour
from taskqueues.model.messages.ticket import ticket_in
from taskqueues.model.records import Lane
from taskqueues.worker.fetching import FetchPlanner
from taskqueues.worker.main.process import main_process_of
from taskqueues.worker.places import places_of
from taskqueues.worker.pool.taking import Permission
from taskqueues.worker.subscriptions import DetourListener


def free_places(consumer: Consumer) -> int:
    """Return how many more messages the pool could run at once."""
    pool, main = consumer.pool, main_process_of(consumer.controller)
    if main.shares_loop:
        return int(pool.free_places)
    not_ready = main.processes.places_not_ready if main.processes else 0
    return places_of(consumer) - not_ready - len(state.reserved_requests)


class Intake:
    """The `FetchPolicy` (`celery_hooks/patches/transport.py`) of one connection to Redis."""

    def __init__(self, consumer: Consumer) -> None:
        self._main = main_process_of(consumer.controller)
        self._consumer = consumer
        self._prefetches = not (consumer.app.conf.worker_disable_prefetch or self._main.shares_loop)
        self._tasks = tasks = consumer.task_consumer
        self._last_plan: list[list[str]] = []
        self._known_tasks = frozenset[str]()
        self._rotates = rotates = transport.has_default_order(tasks.channel)
        self._fetching = FetchPlanner(
            self._main.resources, tasks.channel.priority_steps, rotates=rotates
        )
        self.detours = DetourListener(tasks, consumer.hostname, consumer.app.tasks, self._serves)
        transport.adapt(tasks.channel, self)

    def has_room(self) -> bool:
        """Say whether to fetch now, under `worker_disable_prefetch`, which Celery 5.5 lacks."""
        # In a shutdown, the worker would otherwise fetch the jobs that it has just requeued.
        if self._main.heartbeat.is_shutting_down:
            return False
        # Jobs that are being given back must be at the front of their list before the next fetch.
        if self._main.giving_back:
            return False
        if free_places(self._consumer) > 0:
            return True
        if not self._prefetches:
            return False
        # A turn that can still take jobs by itself would overtake a prefetched one.
        turns = [request.assignment for request in list(self._main.handed_over.values())]
        return not any(turn and turn.may_take_more and not turn.remainder for turn in turns)

    def plan(self, queues: list[str]) -> list[list[str]]:
        if self._main.poller:
            self._main.poller.note_fetch()
        self._last_plan = self._fetching.plan(
            [q for q in queues if not is_detour(q) or self.detours.is_ours(q)]
        )
        return self._last_plan

    def permission(self, task: Task) -> Permission | None:
        """Return what a turn that begins with this task may take: what the last fetch asked for."""
        # The asyncio pool's threads must leave `async def` jobs to its loop.
        if task.name not in self._known_tasks and not self._main.runs_on_loop(task):
            self._known_tasks |= {task.name}
        main, steps = self._main, self._tasks.channel.priority_steps
        is_prefetched = free_places(self._consumer) < 0
        if is_prefetched or not (main.takes_sets and self._last_plan):
            return None
        wake_queue = main.poller and main.poller.subscriptions.wake_queue
        by_step = [[q for q in queues if q != wake_queue] for queues in self._last_plan]
        queues = set[str]().union(*by_step)
        return Permission(
            dict(zip(steps, by_step, strict=True)),
            self._rotates,
            frozenset(q for q in queues if is_detour(q) or main.resources.wants_resources(q)),
            frozenset(q for q in queues if q in main.matched_queues),
            main.bot_id,
            self._known_tasks,
            frozenset(name for name, bucket in self._consumer.task_buckets.items() if bucket),
            main.resources.first_shares,
        )

    def note_source(self, queue: str) -> None:
        self._main.last_source = queue

    def note_message(self, message: Message) -> None:
        """Count a fetched message towards the round-robin of queues and fair shares."""
        priority, ticket = message.properties.get("priority"), ticket_in(message.headers)
        lane = Lane(self._main.last_source, priority if isinstance(priority, int) else 0)
        share, weight = (ticket.share, ticket.weight / ticket.jobs) if ticket else ("", 1)
        self._fetching.note(lane, share, weight)

    def _serves(self, queue: str) -> bool:
        return queue in self._main.matched_queues or bool(self._tasks.consuming_from(queue))
