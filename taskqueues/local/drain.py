"""Running due jobs in this process, through the claim, tracer and settle that a worker uses."""

import os
import uuid
from collections.abc import Generator
from typing import Any

from celery.app.trace import build_tracer
from sqlalchemy import Row, text

from taskqueues.app import App
from taskqueues.celery_hooks.chords import JOIN_CHORD
from taskqueues.dimensions import Dimensions
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import queues_of
from taskqueues.matching.identity import Bot
from taskqueues.matching.routes import UNPLACED
from taskqueues.messages.envelope import stored_request
from taskqueues.relay.deadlines import review
from taskqueues.store import lanes
from taskqueues.store.claim import HEADER, Delivery

WORKER = "drain"

_HURRY = text("""
    UPDATE taskqueues.jobs SET due_at = taskqueues.now() WHERE task = :task AND state = 'pending'
""")


def run_due_jobs(app: App, dimensions: Dimensions | None) -> Generator[tuple[str, Any], None, None]:
    """Yield the id of each of the app's own jobs that ran, and what it raised, if anything."""
    outbox = app._outbox
    bot = None if dimensions is None else Bot.of({"id": WORKER, **dimensions})
    if bot:
        app.matcher._poll(bot)
    progressed = True
    try:
        while True:
            jobs = _take(app, bot)
            for job in jobs:
                error = _run(app, job)
                if job.task != JOIN_CHORD.name or error is None:
                    progressed = True
                if job.queue not in outbox.system_queues:
                    yield job.id, error
            if not jobs and not progressed:
                return
            if not jobs:  # a chord's next check would otherwise have to be waited for
                outbox.db.execute(_HURRY, task=JOIN_CHORD.name)
                progressed = False
    finally:
        if bot:
            app.matcher.cleanup_after_bot(bot.id)


def _take(app: App, bot: Bot | None) -> list[Row[Any]]:
    """Take the next job of the most urgent lane that this worker serves."""
    outbox = app._outbox
    while review(outbox)[1]:
        continue
    waiting = lanes.pending_lanes(outbox.db)
    due = [lane for lane in waiting if lane.wait <= 0 and lane.queue != UNPLACED]
    outbox.router.served({lane.queue for lane in due})
    matched = queues_of(outbox, bot.id).names if bot else []
    ours = [lane for lane in due if lane.queue in matched or not outbox.router.owns(lane.queue)]
    for lane in sorted(ours, key=lambda lane: (lane.priority, lane.wait)):
        if jobs := lanes.take(outbox.db, [lane], window=1):
            return list(jobs)
    return []


def _run(app: App, job: Row[Any]) -> Any:
    if job.task not in app.tasks:
        raise TaskQueuesError(
            f"the app has no task {job.task!r}; import the module that defines it"
        )
    task = app.tasks[job.task]
    args, kwargs, stored = stored_request(job.id, job.task, job.envelope, job.body)
    delivery = Delivery([job.id], [job.ticket], str(uuid.uuid4()), WORKER, job.queue)
    request = {
        **stored,
        "hostname": WORKER,
        "delivery_info": {"exchange": "", "routing_key": job.queue, "priority": job.priority},
        HEADER: (delivery, os.getpid()),
    }
    task.__trace__ = build_tracer(task.name, task, app=app)
    info = task.__trace__(job.id, args, kwargs, request).info
    return info and info.retval
