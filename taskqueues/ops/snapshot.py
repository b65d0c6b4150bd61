"""The state of the whole system at one moment.

`taskqueues status`, `taskqueues queues`, the dashboard and the metrics all use these figures.
"""

import math
import socket
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from taskqueues.broker.connection import Broker
from taskqueues.cron.report import ListedCron, list_crons
from taskqueues.cursor.report import ListedCursor, list_cursors
from taskqueues.cursor.rolling import RollingCursor
from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.matching import crews
from taskqueues.matching.identity import Needs
from taskqueues.matching.out_of_service import OutOfServiceRow
from taskqueues.matching.pools import pool_of
from taskqueues.matching.probation import evidence, rules
from taskqueues.matching.report import FleetReport
from taskqueues.matching.routes import GarbledRoute, is_routed, needs_of
from taskqueues.model.dimensions import Normalised
from taskqueues.model.records import NO_QUEUE_YET
from taskqueues.model.resources import as_numbers
from taskqueues.ops.flow_control import FlowControlReport, read_flow_control
from taskqueues.ops.overdue import LongRuns, LongWaits, long_runs, long_waits
from taskqueues.ops.pace import Pace, paces
from taskqueues.ops.suggest import Commands
from taskqueues.ops.wording import why_resent
from taskqueues.settings import Settings
from taskqueues.store import presence, tokens
from taskqueues.store.dispatch.queues import samples
from taskqueues.store.queries import report, runs
from taskqueues.store.system import SYSTEM_QUEUES

SYSTEM_WORKER = "system worker"


FAILURE_WINDOW = 900
# Checking whether a bot serves a queue takes one query if no relay has registered that queue yet.
# We check only this many such queues, and assume that the rest are served.
_UNREGISTERED_LIMIT = 100


@dataclass(frozen=True)
class Role:
    name: str
    alive: int
    remedy: str


class Roles:
    """Which kinds of process (relay, beat, worker, gateway) are alive, from their heartbeats."""

    def __init__(self, sql: Sql) -> None:
        self._reports = presence.alive(sql)
        self._has_tokens = tokens.any_valid(sql)

    def count(self, role: str, *, on_this_host: bool = False) -> int:
        reports = [row for row in self._reports if row.role == role]
        return sum(not on_this_host or row.host == socket.gethostname() for row in reports)

    def failing_relays(self) -> list[str]:
        relays = (each for each in self._reports if each.role == presence.RELAY)
        return [f"on {each.host}, {each.trouble}" for each in relays if each.trouble]

    def stuck_workers(self) -> dict[str, str]:
        """Return a sentence about each worker that is stuck, by its node name."""
        stuck = (each for each in self._reports if each.role == presence.STUCK)
        return {each.host: f"The worker {each.host} {each.trouble}." for each in stuck}

    def consumers(self, queue: str) -> int:
        return len(self.nodes_consuming(queue))

    def nodes_consuming(self, queue: str) -> list[str | None]:
        return [row.node for row in self._reports if queue in row.queues]

    def needed(self, commands: Commands) -> list[Role]:
        """Return the roles that the system cannot work without, each with the command to start it.

        The gateway is included only if one is running or a valid gateway token exists.
        """
        workers = {queue: self.consumers(queue) for queue in SYSTEM_QUEUES}
        unserved = ",".join(queue for queue, count in workers.items() if not count)
        gateway = Role("gateway", self.count(presence.GATEWAY), commands.ours("gateway"))
        return [
            Role("relay", self.count(presence.RELAY), commands.ours("relay")),
            Role("beat", self.count(presence.BEAT), commands.celery("beat")),
            Role(SYSTEM_WORKER, min(workers.values()), commands.worker("system", "-Q", unserved)),
            *([gateway] if self._has_tokens or gateway.alive else []),
        ]


@dataclass
class Queue:
    name: str
    dimensions: Normalised | None = None
    number: int | None = None
    served: bool = True
    waiting: int = 0
    delayed: int = 0
    running: int = 0
    # How many of the `waiting` jobs are held back by a limit or a pause.
    held: int = 0
    oldest_wait_seconds: float | None = None
    # How many of its jobs run at once on average, how long the due ones will take at that rate, and
    # how many should run at once. See `pace.py`.
    load: float = 0
    backlog_seconds: float | None = None
    places_needed: int = 0

    @property
    def stuck(self) -> bool:
        return bool(self.waiting) and not self.served

    @property
    def pool(self) -> str:
        return pool_of(self.name, self.dimensions)


@dataclass
class ServedQueue(Queue):
    workers: int = 0
    some_bots: Sequence[str] = ()
    # How many of the `workers` have missed their polls.
    silent: int = 0
    # The share of the workers' places that is in use, and how many such workers the load needs.
    # Both are None if there is no worker.
    busy: float | None = None
    workers_needed: int | None = None


@dataclass(frozen=True)
class Snapshot:
    taken_at: datetime
    # Queues with jobs that no worker can run come first. The rest are sorted by backlog.
    queues: list[Queue]
    roles: Roles
    broker_error: str | None
    relay_lag_seconds: float
    failures: dict[str, int]
    live_bots: int
    live_bots_by_pool: dict[str, int]
    out_of_service: list[OutOfServiceRow]
    crons: list[ListedCron]
    cursors: list[ListedCursor]
    flow_control: FlowControlReport
    resources: dict[str, float]
    resources_in_use: dict[str, float]
    # The number of cancelled jobs whose tasks are still running.
    stopping: int
    # The number of bots that are "silent", "draining" and "quarantined".
    troubled_bots: dict[str, int]
    long_runs: list[LongRuns]
    long_waits: list[LongWaits]
    # A sentence for each queue whose messages some other program seems to take.
    lost_messages: list[str] = field(default_factory=list)

    def totals(self) -> dict[str, float]:
        return {
            "waiting": sum(queue.waiting for queue in self.queues),
            "unserved": sum(queue.waiting for queue in self.queues if queue.stuck),
            "held": sum(queue.held for queue in self.queues),
            "delayed": sum(queue.delayed for queue in self.queues),
            "running": sum(queue.running for queue in self.queues),
            "stopping": self.stopping,
            "oldest_wait_seconds": max(
                (q.oldest_wait_seconds or 0 for q in self.queues), default=0
            ),
            "recently_failed": sum(self.failures.values()),
            "relay_lag_seconds": self.relay_lag_seconds,
            "queues": len(self.queues),
            "live_bots": self.live_bots,
            **{f"{state}_bots": count for state, count in self.troubled_bots.items()},
        }


def take_snapshot(
    db: Sql, settings: Settings, broker: Broker, declared: Sequence[RollingCursor]
) -> Snapshot:
    fleet, roles = FleetReport(db, settings), Roles(db)
    backlog, flow_control = report.backlog(db), read_flow_control(db, settings)
    now = clock.now(db)
    queues = {
        row.name: Queue(row.name, row.dimensions, row.number, row.served) for row in fleet.queues()
    }
    longest_first = sorted(backlog, key=lambda row: -row.pending - row.queued)
    unregistered = [r.queue for r in longest_first if is_routed(r.queue) and r.queue not in queues]
    queues.update(_described(db, fleet, unregistered))
    relay_lag, out_of_service = 0.0, fleet.out_of_service()
    if any(each.device and not each.is_on_probation for each in out_of_service):
        waiting = [row.queue for row in backlog if row.oldest and row.queue in queues]
        for name in lacking_units(db, settings, waiting):
            queues[name].served = False
    for row in backlog:
        queue = queues.setdefault(row.queue, Queue(row.queue))
        routed = is_routed(row.queue)
        if not routed and row.queue != NO_QUEUE_YET:
            queue.served = bool(roles.consumers(row.queue))
        queue.waiting = row.pending + row.queued
        queue.delayed = row.delayed
        queue.running = row.running
        queue.held = min(flow_control.by_queue[row.queue], queue.waiting)
        queue.oldest_wait_seconds = (now - row.oldest).total_seconds() if row.oldest else None
        # The relay keeps only a limited number of a queue's jobs in Redis. While some are still
        # queued there, the pending ones are waiting for workers, which is not the relay's lag.
        if row.oldest_pending and not row.queued and (queue.served or not routed):
            relay_lag = max(relay_lag, (now - row.oldest_pending).total_seconds())

    known_paces, in_use = paces(db, now), runs.places_by_queue(db)
    for queue in queues.values():
        pace, ready = known_paces.get(queue.name, Pace()), queue.waiting - queue.held
        running = in_use.get(queue.name, 0)
        queue.load = pace.in_use(running)
        queue.backlog_seconds = pace.backlog_seconds(ready, running) if queue.served else None
        queue.places_needed = pace.places_needed(ready, running)
    ordered = sorted(
        queues.values(), key=lambda q: (not q.stuck, -q.waiting, -q.running, q.served, q.name)
    )
    failures = report.failures(db, FAILURE_WINDOW)
    bots, by_pool = fleet.count_live()
    return Snapshot(
        taken_at=now,
        queues=ordered,
        roles=roles,
        broker_error=broker.trouble(),
        relay_lag_seconds=relay_lag,
        failures=failures,
        live_bots=bots,
        live_bots_by_pool=by_pool,
        out_of_service=out_of_service,
        long_runs=long_runs(db, settings, now),
        long_waits=long_waits(db, settings),
        crons=list_crons(db),
        cursors=list_cursors(db, declared),
        flow_control=flow_control,
        resources=fleet.resources(),
        resources_in_use=as_numbers(sum(map(Counter, fleet.in_use().values()), Counter[str]())),
        stopping=len(runs.stopping_ids(db)),
        lost_messages=[why for row in backlog if (why := why_resent(row.queue, row.resends))],
        troubled_bots=fleet.count_amiss(),
    )


def with_workers(
    sql: Sql, settings: Settings, roles: Roles, queues: Sequence[Queue]
) -> list[ServedQueue]:
    """Return the queues with their workers' figures added.

    This is separate from the snapshot so that callers can count only for the queues that they show.
    The count for each queue is capped.
    """
    fleet = FleetReport(sql, settings)
    bots = fleet.bots_of(
        [Needs(each.dimensions) for each in queues if each.dimensions and each.served]
    )
    silent = fleet.silent_among([bot for some in bots.values() for bot in some])
    workers = defaultdict[str, list[crews.Places]](list)
    for worker in crews.places(sql, settings, [each.name for each in queues if each.served]):
        workers[worker.queue].append(worker)
    found = []
    for queue in queues:
        its_bots, crew = bots.get(queue.name, ()), workers[queue.name]
        served = ServedQueue(
            **vars(queue),
            workers=len(its_bots) or roles.consumers(queue.name),
            some_bots=sorted(its_bots)[:3],
            silent=sum(bot in silent for bot in its_bots),
        )
        if places := sum(each.places for each in crew):
            in_use = sum(min(each.in_use, each.places) for each in crew)
            served.busy = min(max(in_use, queue.load) / places, 1)
            served.workers_needed = math.ceil(queue.places_needed * len(crew) / places)
        found.append(served)
    return found


def lacking_units(sql: Sql, settings: Settings, queues: Collection[str]) -> set[str]:
    """Return the queues of which quarantines have left every bot with too few units for a job."""
    bots = evidence.crews(sql, settings, queues)
    return {bot.queue for bot in bots} - {bot.queue for bot in bots if rules.has_enough(bot)}


def _described(db: Sql, fleet: FleetReport, names: list[str]) -> Iterator[tuple[str, Queue]]:
    """Describe queues that no relay has registered yet, by reading the needs of one job in each."""
    for number, job in enumerate(samples(db, names)):
        with suppress(GarbledRoute):
            needs = needs_of(job.plan, job.slice)
            served = number >= _UNREGISTERED_LIMIT or bool(fleet.having(needs.flats, 1))
            yield job.queue, Queue(job.queue, needs.dimensions, needs.number, served)
