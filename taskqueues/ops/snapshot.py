"""The state of the whole system at one moment.

`taskqueues status`, `taskqueues queues`, the dashboard and the metrics all use these figures.
"""

import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from taskqueues.broker.connection import Broker
from taskqueues.cron.report import ListedCron, list_crons
from taskqueues.cursor.report import ListedCursor, list_cursors
from taskqueues.cursor.rolling import RollingCursor
from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.matching.identity import Needs
from taskqueues.matching.out_of_service import OutOfServiceRow
from taskqueues.matching.report import FleetReport
from taskqueues.matching.routes import GarbledRoute, is_routed, needs_of
from taskqueues.model.dimensions import Normalised
from taskqueues.model.records import NO_QUEUE_YET
from taskqueues.model.resources import as_numbers
from taskqueues.ops.flow_control import FlowControlReport, read_flow_control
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

    @property
    def stuck(self) -> bool:
        return bool(self.waiting) and not self.served

    @property
    def pool(self) -> str:
        if self.dimensions is None:
            return f"queue:{self.name}"
        return self.dimensions.get("pool", ["id:*"])[0]


@dataclass
class ServedQueue(Queue):
    workers: int = 0
    some_bots: Sequence[str] = ()
    # How many of the `workers` have missed their polls.
    silent: int = 0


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
    relay_lag = 0.0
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
        out_of_service=fleet.out_of_service(),
        crons=list_crons(db),
        cursors=list_cursors(db, declared),
        flow_control=flow_control,
        resources=fleet.resources(),
        resources_in_use=as_numbers(sum(map(Counter, fleet.in_use().values()), Counter[str]())),
        stopping=len(runs.stopping_ids(db)),
        lost_messages=[why for row in backlog if (why := why_resent(row.queue, row.resends))],
        troubled_bots=fleet.count_amiss(),
    )


def with_workers(fleet: FleetReport, roles: Roles, queues: Sequence[Queue]) -> list[ServedQueue]:
    """Return the queues with their worker counts added.

    This is separate from the snapshot so that callers can count only for the queues that they show.
    The count for each queue is capped.
    """
    bots = fleet.bots_of(
        [Needs(each.dimensions) for each in queues if each.dimensions and each.served]
    )
    silent = fleet.silent_among([bot for some in bots.values() for bot in some])
    return [
        ServedQueue(
            **vars(queue),
            workers=len(bots.get(queue.name, ())) or roles.consumers(queue.name),
            some_bots=sorted(bots.get(queue.name, ()))[:3],
            silent=sum(bot in silent for bot in bots.get(queue.name, ())),
        )
        for queue in queues
    ]


def _described(db: Sql, fleet: FleetReport, names: list[str]) -> Iterator[tuple[str, Queue]]:
    """Describe queues that no relay has registered yet, by reading the needs of one job in each."""
    for number, job in enumerate(samples(db, names)):
        with suppress(GarbledRoute):
            needs = needs_of(job.plan, job.slice)
            served = number >= _UNREGISTERED_LIMIT or bool(fleet.having(needs.flats, 1))
            yield job.queue, Queue(job.queue, needs.dimensions, needs.number, served)
