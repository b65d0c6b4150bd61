"""The whole system at one moment: the figures behind `status`, `queues`, the pages and metrics."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from taskqueues.cron.report import list_crons
from taskqueues.cursor.report import list_cursors
from taskqueues.db import clock
from taskqueues.dimensions import Normalised
from taskqueues.matching import report as matching
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import UNPLACED
from taskqueues.ops.roles import Roles
from taskqueues.parts import Outbox
from taskqueues.relay.admission import GARBLED_ROUTE, needs_of
from taskqueues.store import report as jobs
from taskqueues.store.queues import one_job_of

FAILURE_WINDOW = 900
# Queues that no relay has registered yet cost two statements each to describe.
_UNREGISTERED_LIMIT = 100


@dataclass
class Queue:
    name: str
    dimensions: Normalised | None = None
    number: int | None = None
    served: bool = True
    waiting: int = 0
    delayed: int = 0
    running: int = 0
    oldest_wait_seconds: float | None = None

    @property
    def stuck(self) -> bool:
        return bool(self.waiting) and not self.served

    @property
    def pool(self) -> str:
        if self.dimensions is None:
            return f"queue:{self.name}"
        return self.dimensions.get("pool", ["id:*"])[0]


@dataclass(frozen=True)
class Snapshot:
    taken_at: datetime
    # Those whose jobs nobody can serve first, then by backlog.
    queues: list[Queue]
    roles: Roles
    relay_lag_seconds: float
    failures: dict[str, int]
    live_bots: int
    live_bots_by_pool: dict[str, int]
    crons: list[dict[str, Any]]
    cursors: list[dict[str, Any]]

    def totals(self) -> dict[str, Any]:
        return {
            "waiting": sum(queue.waiting for queue in self.queues),
            "unserved": sum(queue.waiting for queue in self.queues if queue.stuck),
            "delayed": sum(queue.delayed for queue in self.queues),
            "running": sum(queue.running for queue in self.queues),
            "oldest_wait_seconds": max(
                (q.oldest_wait_seconds or 0 for q in self.queues), default=0
            ),
            "recently_failed": sum(self.failures.values()),
            "relay_lag_seconds": self.relay_lag_seconds,
            "queues": len(self.queues),
            "live_bots": self.live_bots,
        }


def take_snapshot(outbox: Outbox) -> Snapshot:
    db, roles = outbox.db, Roles(outbox)
    backlog = jobs.backlog(db)
    now = clock.now(db)
    queues = {
        row.name: Queue(row.name, row.dimensions, row.number, row.served)
        for row in matching.all_queues(outbox)
    }
    relay_lag, described = 0.0, 0
    for row in backlog:
        queue = queues.get(row.queue) or queues.setdefault(row.queue, Queue(row.queue))
        routed = outbox.router.owns(row.queue)
        if routed and queue.dimensions is None and described < _UNREGISTERED_LIMIT:
            described += 1
            _describe(outbox, queue)
        elif not routed and row.queue != UNPLACED:
            queue.served = bool(roles.consumers(row.queue))
        queue.waiting, queue.delayed, queue.running = (
            row.pending + row.queued,
            row.delayed,
            row.running,
        )
        queue.oldest_wait_seconds = row.oldest and (now - row.oldest).total_seconds()
        # Jobs behind a window that workers have yet to empty are no fault of the relay's.
        if row.oldest_pending and not row.queued and (queue.served or not routed):
            relay_lag = max(relay_lag, (now - row.oldest_pending).total_seconds())

    ordered = sorted(
        queues.values(), key=lambda q: (not q.stuck, -q.waiting, -q.running, q.served, q.name)
    )
    failures = jobs.failures(db, FAILURE_WINDOW)
    bots, by_pool = matching.live_bots(outbox)
    return Snapshot(
        now, ordered, roles, relay_lag, failures, bots, by_pool, list_crons(db), list_cursors(db)
    )


def with_workers(outbox: Outbox, roles: Roles, queues: Sequence[Queue]) -> list[dict[str, Any]]:
    """Add who serves each queue. That is counted only for the ones on show, and up to a limit."""
    all_needs = [Needs(queue.dimensions) for queue in queues if queue.dimensions and queue.served]
    bots = matching.bots_of(outbox, all_needs)
    return [
        {
            **asdict(queue),
            "workers": len(bots.get(queue.name, ())) or roles.consumers(queue.name),
            "some_bots": sorted(bots.get(queue.name, ()))[:3],
        }
        for queue in queues
    ]


def _describe(outbox: Outbox, queue: Queue) -> None:
    if job := one_job_of(outbox.db, queue.name):
        with suppress(*GARBLED_ROUTE):
            needs = needs_of(job.route, job.slice)
            queue.dimensions, queue.number = needs.dimensions, needs.number
            queue.served = bool(matching.capacity_for(outbox, needs.flats, 1))
