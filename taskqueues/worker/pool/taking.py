"""Choosing the jobs that a pool process takes from Redis by itself.

It takes only tasks that it has run before, in the order in which its main process would fetch them.
It stops at anything else, and leaves that to the main process.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from celery import Task

from taskqueues.broker.tickets import Appetite, Source
from taskqueues.model.attempts import Delivery, Ending
from taskqueues.model.batching import MOST_JOBS, SET_MILLISECONDS, batching_of
from taskqueues.model.messages.ticket import Ticket
from taskqueues.model.records import Lane, NewJob
from taskqueues.servers.interface import DirectServers
from taskqueues.worker.fetching import Rotation
from taskqueues.worker.pool.timings import TaskTimings

_NO_SHARES: Mapping[str, str] = {}


class Permission(NamedTuple):
    """What the main process allows a pool process to take during one turn."""

    # For each priority step, the queues that the worker fetches from, in its order.
    queues_by_step: Mapping[int, Sequence[str]]
    rotates: bool
    # Those of the queues from which only the main process may take, as for their resources.
    closed_queues: frozenset[str]
    # Those of the queues that the worker's dimensions match, and its bot id.
    matched_queues: frozenset[str]
    bot: str | None
    # The tasks whose every job must go through the main process, as for `rate_limit`.
    closed_tasks: frozenset[str]


class _Memory(threading.local):
    """What a pool process, or a thread of a pool, remembers from one turn to the next."""

    def __init__(self) -> None:
        self.timings = TaskTimings()
        self.rotations: dict[int, Rotation] = defaultdict(Rotation)
        # For each task that it has run: the least time to allow for a job, or its batch size.
        self.least_costs: dict[str, float] = {}
        self.batch_sizes: dict[str, int] = {}
        self.max_lost: dict[str, int] = {}


_memory = _Memory()


class Taker:
    def __init__(
        self, servers: DirectServers, permission: Permission, task: Task, first: Delivery
    ) -> None:
        self._servers = servers
        self._permission = permission
        self._first = first
        self.timings = _memory.timings
        self._learn(task)

    def first_set(self) -> Delivery:
        """Return the turn's first delivery.

        A batch is filled up with the tickets behind it. Any other job starts without that delay.
        """
        first = self._first
        [ticket], more = first.tickets, list[Ticket]()
        if ticket.jobs < _memory.batch_sizes.get(ticket.task, 0):
            _, more = self._servers.take([Source(first.lane)], self._appetite(MOST_JOBS), ticket)
        self._charge(first.lane, [ticket, *more])
        return self._delivery_of([ticket, *more], first.lane) if more else first

    def next_set(self, most_jobs: float, endings: Sequence[Ending], lane: Lane) -> Delivery | None:
        """Take the next set, if there is one. `endings` are the last set's, which came from `lane`.

        If nothing else is waiting, the next set can be the step with which one of those endings
        continues its chain. That saves the step's way through a relay and Redis.
        """
        appetite = self._appetite(most_jobs)
        source, tickets = self._servers.take(self._sources(), appetite)
        if source:
            self._charge(source, tickets)
            return self._delivery_of(tickets, source) if tickets else None
        sent = [job for each in endings if each.follow_ups for job in each.follow_ups.jobs]
        if len(sent) == 1 and sent[0].queue == lane.queue and _may_follow(sent[0], appetite):
            return self._delivery_of([], lane._replace(priority=sent[0].priority))._replace(
                ids=[sent[0].id]
            )
        return None

    def _learn(self, task: Task) -> None:
        max_lost = getattr(task, "max_lost_deliveries", None)
        if max_lost:
            _memory.max_lost[task.name] = max_lost
        if batching := batching_of(task):
            _memory.batch_sizes[task.name] = batching.size
        # If a whole worker is lost, nobody can tell which jobs of its sets had started. So a job
        # that must never start twice needs a set of its own.
        elif (max_lost or self._servers.settings.max_lost_deliveries) == 1:
            _memory.least_costs[task.name] = SET_MILLISECONDS
        else:
            size = getattr(task, "batch_size", None) or MOST_JOBS
            _memory.least_costs[task.name] = SET_MILLISECONDS / size

    def _appetite(self, most_jobs: float) -> Appetite:
        closed, expected = self._permission.closed_tasks, self.timings.milliseconds
        return Appetite(
            {k: max(v, expected(k)) for k, v in _memory.least_costs.items() if k not in closed},
            {k: size for k, size in _memory.batch_sizes.items() if k not in closed},
            int(min(most_jobs, MOST_JOBS)),
        )

    def _sources(self) -> list[Source]:
        permission, sources = self._permission, []
        for step, queues in permission.queues_by_step.items():
            if permission.rotates and len(queues) > 1:
                queues = _memory.rotations[step].order(queues, _NO_SHARES)
            sources += [Source(Lane(q, step), q not in permission.closed_queues) for q in queues]
        return sources

    def _charge(self, lane: Lane, tickets: Sequence[Ticket]) -> None:
        """Count the tickets towards the round-robin of queues and fair shares."""
        step = max((x for x in self._permission.queues_by_step if x <= lane.priority), default=0)
        if rotation := _memory.rotations.get(step):
            for ticket in tickets:
                rotation.charge(lane.queue, ticket.share, ticket.jobs / ticket.weight)

    def _delivery_of(self, tickets: Sequence[Ticket], lane: Lane) -> Delivery:
        is_matched = lane.queue in self._permission.matched_queues
        return Delivery.of(tickets, lane, self._first.worker)._replace(
            is_matched=is_matched,
            bot=self._permission.bot if is_matched else None,
            max_lost=_memory.max_lost,
        )


def _may_follow(step: NewJob, appetite: Appetite) -> bool:
    return step.task in appetite.costs and '"stamped_headers":["' not in step.envelope
