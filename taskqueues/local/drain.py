"""Runs due jobs in this process, for tests.

It does the relay's work too, and claims, runs and settles jobs with the same code as a worker.
"""

import math
from collections.abc import Generator

from celery.app import trace

from taskqueues.app import App
from taskqueues.celery_hooks.patches import stacks
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import queues_of
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.identity import Bot
from taskqueues.matching.routes import is_routed
from taskqueues.model.attempts import Delivery
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.messages.ticket import ticket_for
from taskqueues.model.records import NO_QUEUE_YET, Taken
from taskqueues.model.resources import Inventory
from taskqueues.relay.expiry import Expirer
from taskqueues.relay.fairness.picker import JobPicker
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.relay.publishing.served import ServedQueues
from taskqueues.relay.waking import wake_or_stop_some
from taskqueues.running.slot import Slot
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import Room
from taskqueues.store.flow_control import refile
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.worker.bot.resources import NOTHING, FreeResources, Holding
from taskqueues.worker.logs.writer import LogWriter
from taskqueues.worker.pool.turn import Handover, Turn

WORKER = "drain"


def run_due_jobs(
    app: App, dimensions: Dimensions | None, inventory: Inventory
) -> Generator[tuple[str, BaseException | None], None, None]:
    """Run jobs until none is due, and yield each job's id and its exception, if any.

    The library's own system jobs also run, but are not yielded.
    """
    db = app._parts.db
    is_bot = dimensions is not None or inventory.totals
    bot = Bot.of({"id": WORKER, **(dimensions or {})}, inventory.totals) if is_bot else None
    free_resources = FreeResources(inventory, None, list)
    if bot:
        app.matcher._poll_as(bot)
    app.limits._declare()
    for task in app.tasks.values():
        stacks.follow_context(task)
    for _ in refile.sweep(db):
        continue
    picker = JobPicker(backlog_of(app), scan_fraction=math.inf)
    try:
        while job := _take(app, bot, picker):
            if job.task not in app.tasks:
                lanes.put_back(db, [job.id], [job.generation])
                raise TaskQueuesError(
                    f"the app has no task {job.task!r}; import the module that defines it"
                )
            if inventory.totals:
                free_resources.follow(queues_of(db, bot.id if bot else WORKER).resources, [])
            error = _run(app, job, free_resources.take(job.queue) or NOTHING)
            if job.queue not in SYSTEM_QUEUES:
                yield job.id, error
    finally:
        if bot:
            app.matcher.cleanup_after_bot(bot.id)


def _run(app: App, job: Taken, holding: Holding) -> BaseException | None:
    """Run a job in this process as a worker would, and return what its task raised."""
    delivery = Delivery.of([ticket_for([job])], job.lane, WORKER)
    delivery = delivery._replace(is_matched=True, devices=holding.devices)
    writer = LogWriter(app._servers.append_logs)
    handover = Handover(app.tasks[job.task], delivery, Slot(), holding, writer.capture)
    turn = Turn(handover, lambda task: trace.build_tracer(task.name, task, app=app))
    turn.run()
    writer.store()
    traced = turn.execute.traced
    return traced.info.retval if traced and traced.info else None


def backlog_of(app: App) -> Backlog:
    parts = app._parts
    served_queues = ServedQueues(parts.db, parts.settings, parts.hints)
    return Backlog(parts.db, parts.settings, parts.hints, served_queues)


def _take(app: App, bot: Bot | None, picker: JobPicker) -> Taken | None:
    """Take the next job from the highest-priority lane that we can serve, or return None."""
    db, settings, hints = app._parts.db, app._parts.settings, app._parts.hints
    expirer = Expirer(db, settings, Capacity(db, settings, hints))
    while wake_or_stop_some(db, settings) or expirer.decide_some():
        continue
    found = picker.look(lanes.pending_lanes(db), None)
    due = [lane for lane in found if lane.queue != NO_QUEUE_YET]
    ServedQueues(db, settings, hints).served({lane.queue for lane in due})
    matched = queues_of(db, bot.id).names if bot else []
    ours = [lane for lane in due if lane.queue in matched or not is_routed(lane.queue)]
    for lane in sorted(ours, key=lambda lane: (lane.priority, lane.wait)):
        more = True
        while more:
            jobs, more = picker.take([Room(lane.queue, lane.priority, jobs=1)])
            if jobs:
                return jobs[0]
    return None
