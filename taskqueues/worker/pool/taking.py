"""Choosing the jobs that a pool process takes from Redis by itself.

It takes only tasks that its worker has run before, in the order in which the main process would
fetch them. It stops at anything else, and leaves that to the main process.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from celery import Task

from taskqueues.broker.tickets import Appetite, Source
from taskqueues.model.attempts import Delivery, Ending
from taskqueues.model.batching import (
    LATEST_START_SECONDS,
    MOST_JOBS,
    SET_MILLISECONDS,
    SET_OVERHEAD,
    batching_of,
)
from taskqueues.model.messages.ticket import Ticket
from taskqueues.model.records import SENT_EVENT, STAMPED, Lane, NewJob
from taskqueues.servers.interface import DirectServers
from taskqueues.worker.fetching import Rotation
from taskqueues.worker.pool.timings import TaskTimings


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
    # The tasks for which the main process has begun a turn before, in any pool process.
    known_tasks: frozenset[str]
    # The tasks whose every job must go through the main process, as for `rate_limit`.
    closed_tasks: frozenset[str]
    # The share of each busy queue's first job, at the bot's last poll.
    first_shares: Mapping[str, str]


class Memory(threading.local):
    """What a pool process, or a thread of a pool, remembers from one turn to the next."""

    def __init__(self) -> None:
        self.timings = TaskTimings()
        self.rotations: dict[int, Rotation] = defaultdict(Rotation)
        # For each task that it may take: the most jobs that a set with one of its jobs may have.
        self.sizes: dict[str, int] = {}
        self.batch_tasks: set[str] = set()
        self.max_lost: dict[str, int] = {}


_memory = Memory()


class Taker:
    def __init__(
        self,
        servers: DirectServers,
        permission: Permission,
        task: Task,
        first: Delivery,
        memory: Memory = _memory,
    ) -> None:
        self._servers = servers
        self._permission = permission
        self._first = first
        self._memory, self.timings = memory, memory.timings
        # The tickets that it has popped, but that could not all be one set. They are not claimed
        # yet. The next set is the first of them, and will have this delivery's token.
        self.held: Delivery | None = None
        # When it last popped, and whether all lists were empty then.
        self._popped_at, self._was_idle = 0.0, False
        self._learn(task)
        for name in permission.known_tasks.difference(memory.sizes):
            self._learn(task.app.tasks[name])

    @property
    def is_stale(self) -> bool:
        """True if it has held tickets for so long that other workers should have them."""
        return bool(self.held) and time.monotonic() - self._popped_at > LATEST_START_SECONDS

    def first_set(self) -> Delivery:
        """Return the turn's first delivery.

        A batch is filled up with the tickets behind it. Any other job starts without that delay.
        """
        first, memory = self._first, self._memory
        [ticket], more = first.tickets, list[Ticket]()
        if ticket.task in memory.batch_tasks and ticket.patience:
            cost = self._cost(ticket.task)
            if room := max(memory.sizes[ticket.task] - ticket.jobs, 0):
                appetite = Appetite({ticket.task: cost}, room, cost * ticket.jobs)
                _, more = self._servers.take([Source(first.lane)], appetite)
        self._charge(first.lane, [ticket, *more])
        if more:
            self.held = self._delivery_of([ticket, *more], first.lane)
            self._popped_at = time.monotonic()
        return self.held or first

    def take(self, most_jobs: float, endings: Sequence[Ending], lane: Lane) -> Delivery | None:
        """Take more jobs, and hold them. `endings` are the last set's, which came from `lane`.

        If nothing else is waiting, take the step with which one of those endings continues its
        chain. That saves the step's way through a relay and Redis.
        """
        closed = self._permission.closed_tasks
        costs = {task: self._cost(task) for task in self._memory.sizes if task not in closed}
        sent = [job for each in endings if each.follow_ups for job in each.follow_ups.jobs]
        step = sent[0] if len(sent) == 1 and self._may_follow(sent[0], lane) else None
        # A chain's short steps look at Redis only as often as sets do.
        source, now = None, time.monotonic()
        if not (step and self._was_idle and now - self._popped_at < SET_MILLISECONDS / 1000):
            appetite = Appetite(costs, int(min(most_jobs, MOST_JOBS)))
            source, tickets = self._servers.take(self._sources(), appetite)
            self._popped_at, self._was_idle = now, source is None
        if source and tickets:
            self._charge(source, tickets)
            self.held = self._delivery_of(tickets, source)
        elif step and not source:
            delivery = self._delivery_of([], lane._replace(priority=step.priority))
            self.held = delivery._replace(ids=[step.id])
        return self.held

    def take_to_start_at_once(self, tasks: Sequence[Task], most_jobs: int) -> Delivery | None:
        """Take jobs of these tasks for the asyncio pool, in which their durations do not matter."""
        allowed = [task for task in tasks if task.name not in self._permission.closed_tasks]
        for task in allowed:
            if task.name not in self._memory.sizes:
                self._learn(task)
        appetite = Appetite({task.name: 0 for task in allowed}, most_jobs)
        source, tickets = self._servers.take(self._sources(), appetite)
        if not (source and tickets):
            return None
        self._charge(source, tickets)
        return self._delivery_of(tickets, source)

    def next_set(self) -> Delivery:
        """Return as many of the held jobs as can be one set, and keep the rest."""
        held, self.held = self.held, None
        assert held
        if (count := self._set_size(held.tickets)) >= len(held.tickets):
            return held
        self.held = self._delivery_of(held.tickets[count:], held.lane)
        tickets = held.tickets[:count]
        return held._replace(tickets=tickets, ids=held.ids[: sum(each.jobs for each in tickets)])

    def _set_size(self, tickets: Sequence[Ticket]) -> int:
        """Return how many of these tickets make the next set.

        No job may be claimed for longer than its patience. A batch has only its own task's jobs.
        """
        batch_tasks, sizes = self._memory.batch_tasks, self._memory.sizes
        costs = {task: self._cost(task) for task in {ticket.task for ticket in tickets}}
        jobs, spent, most, patience = 0, 0.0, MOST_JOBS, SET_MILLISECONDS
        for count, ticket in enumerate(tickets):
            jobs, spent = jobs + ticket.jobs, spent + costs[ticket.task]
            most, patience = min(most, sizes[ticket.task]), min(patience, ticket.patience)
            if tickets[0].task in batch_tasks:
                fits = ticket.task == tickets[0].task and patience > 0
            else:
                fits = ticket.task not in batch_tasks and spent <= patience + 1e-6
            if count and not (fits and jobs <= most):
                return count
        return len(tickets)

    def _cost(self, task: str) -> float:
        """Return the milliseconds to allow for one job. A whole batch counts as a whole set."""
        size = self._memory.sizes[task]
        if task in self._memory.batch_tasks:
            return SET_MILLISECONDS / size
        return min(self.timings.milliseconds(task) + SET_OVERHEAD / size, SET_MILLISECONDS)

    def _may_follow(self, step: NewJob, lane: Lane) -> bool:
        return (
            step.queue == lane.queue
            and step.task in self._memory.sizes
            and step.task not in self._memory.batch_tasks
            and step.task not in self._permission.closed_tasks
            and STAMPED not in step.envelope
            and SENT_EVENT not in step.envelope  # only a relay sends that event
        )

    def _learn(self, task: Task) -> None:
        memory, max_lost = self._memory, getattr(task, "max_lost_deliveries", None)
        if max_lost:
            memory.max_lost[task.name] = max_lost
        if batching := batching_of(task):
            memory.batch_tasks.add(task.name)
            memory.sizes[task.name] = batching.size
        # If a whole worker is lost, nobody can tell which jobs of its sets had started. So a job
        # that must never start twice needs a set of its own.
        elif (max_lost or self._servers.settings.max_lost_deliveries) == 1:
            memory.sizes[task.name] = 1
        else:
            memory.sizes[task.name] = getattr(task, "batch_size", None) or MOST_JOBS

    def _sources(self) -> list[Source]:
        permission, sources = self._permission, []
        for step, queues in permission.queues_by_step.items():
            if permission.rotates and len(queues) > 1:
                queues = self._memory.rotations[step].order(queues, permission.first_shares)
            sources += [Source(Lane(q, step), q not in permission.closed_queues) for q in queues]
        return sources

    def _charge(self, lane: Lane, tickets: Sequence[Ticket]) -> None:
        """Count the tickets towards the round-robin of queues and fair shares."""
        step = max((x for x in self._permission.queues_by_step if x <= lane.priority), default=0)
        if rotation := self._memory.rotations.get(step):
            for ticket in tickets:
                cost = ticket.jobs / ticket.weight
                rotation.charge(lane.queue, ticket.share, cost, is_first=ticket is tickets[0])

    def _delivery_of(self, tickets: Sequence[Ticket], lane: Lane) -> Delivery:
        is_matched = lane.queue in self._permission.matched_queues
        return Delivery.of(tickets, lane, self._first.worker)._replace(
            is_matched=is_matched,
            bot=self._permission.bot if is_matched else None,
            max_lost=self._memory.max_lost,
            shares_process=self._first.shares_process,
            starts_at_once=self._first.starts_at_once,
        )
