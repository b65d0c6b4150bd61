"""Claiming before Celery runs a task, and settling after it has sent the follow-ups.

Celery's tracer runs the body, sends the chain's next step, stores the result and calls the hooks.
Wrapping all of it means that a duplicate triggers none of them, and that nothing is left to do
between the commit and a crash. Celery keeps a task's tracer in `__trace__`, and offers no hook
around it.
"""

import logging
import os
import time
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple

from billiard.einfo import ExceptionInfo
from celery import Task, states
from celery.app.trace import TraceInfo, build_tracer, trace_ok_t
from celery.exceptions import Ignore
from celery.utils.log import current_process_index

from taskqueues.broker.result_hints import announce_ready
from taskqueues.celery_hooks.parts import parts_of
from taskqueues.celery_hooks.patches.green import is_green
from taskqueues.celery_hooks.running.events import JobEvents, events_of
from taskqueues.celery_hooks.running.outcome import ending_of, failed_outside_body
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.messages.envelope import Call, call_of
from taskqueues.model.messages.payload import GARBLED, Decoded
from taskqueues.model.messages.stamp import HEADER
from taskqueues.model.records import Payload, Taken
from taskqueues.model.text import first_line
from taskqueues.worker.attempt import attempt
from taskqueues.worker.board import Stopwatch
from taskqueues.worker.bot import units
from taskqueues.worker.bot.stock import NOTHING, Holding
from taskqueues.worker.run import Run

logger = logging.getLogger("taskqueues.celery_hooks.tracer")

# A pool process whose job has run this long gives its idle connections back to PostgreSQL.
_LONG_SECONDS = 2

_Trace = Callable[[str, list[object], Decoded, Decoded], trace_ok_t]


class Handover(NamedTuple):
    """What the main process puts under our header of a request that it hands to the pool."""

    delivery: Delivery
    main_pid: int
    # The file of stopwatch readings, if the pool can enforce time limits.
    readings: str | None = None
    wants_events: bool = False
    holding: Holding = NOTHING
    # Whether the main process would settle a success. Its event would come before the commit.
    can_settle: bool = False


class ClaimingTracer:
    """Stands at `Task.__trace__`, and wraps each tracer that Celery builds and puts there."""

    def __get__(self, task: Task, _kind: object = None) -> _Trace | None:
        return getattr(task, "_claiming_tracer", None)

    def __set__(self, task: Task, trace: _Trace | None) -> None:
        def claiming(
            job_id: str, args: list[object], kwargs: Decoded, request: Decoded
        ) -> trace_ok_t:
            assert trace
            if not request or HEADER not in request:
                return trace(job_id, args, kwargs, request)
            # A retry copies unknown headers, so ours is taken out of the request.
            request = dict(request)
            return _trace_jobs(task, trace, request.pop(HEADER), Call(args, kwargs, request))

        task._claiming_tracer = trace and claiming


def run_here(task: Task, job: Taken, worker: str, holding: Holding) -> BaseException | None:
    """Run a job in this process as a worker would, and return what its task raised."""
    args, kwargs, request = call_of(Payload(*job[:4]))
    delivery = Delivery([job.id], [job.generation], str(uuid.uuid4()), worker, job.queue)
    where = {"exchange": "", "routing_key": job.queue, "priority": job.priority}
    handover = Handover(delivery, os.getpid(), holding=holding)
    request |= {"hostname": worker, "delivery_info": where, HEADER: handover}
    task.__trace__ = build_tracer(task.name, task, app=task.app)
    info = task.__trace__(job.id, args, kwargs, request).info
    raised: BaseException | None = info and info.retval
    return raised


def _trace_jobs(task: Task, trace: _Trace, handover: Handover, message: Call) -> trace_ok_t:
    store, delivery, began = parts_of(task.app).worker_store, handover.delivery, time.monotonic()
    accounts: dict[str, trace_ok_t] = {}
    events: list[JobEvents] = []

    def execute(run: Run, claim: Claim) -> Ending:
        run.devices = handover.holding.devices
        try:
            args, kwargs, request = _call_in_batch(task, claim, message) if claim.body else message
        except GARBLED as error:
            reason = f"its stored message is garbled ({first_line(error)})"
            return Ending(claim.id, Outcome.FAILED, reason)
        if claim.redelivered:
            request["delivery_info"] = {**request["delivery_info"], "redelivered": True}
        request["expires"] = claim.expires_at and claim.expires_at.isoformat()
        try:
            traced = trace(claim.id, args, kwargs, request)
        except Exception as error:  # from a hook or an errback; running it again would not help
            logger.exception("Job %r failed outside its task's body", claim.id)
            return failed_outside_body(run, claim, error)
        ending = ending_of(run, claim, traced)
        if ending.traced or ending.outcome == Outcome.FAILED:
            accounts[claim.id] = traced
            if delivery.is_batch and handover.wants_events:
                events.append(events_of(task.name, request, traced))
        return ending

    try:
        announce = partial(announce_ready, parts_of(task.app).hints)
        stopwatch = Stopwatch(handover.readings, current_process_index(0) or 0, delivery.token)
        has_own_process = os.getpid() != handover.main_pid
        resting = store.rest_after(_LONG_SECONDS) if has_own_process else nullcontext()
        with units.holding(handover.holding.locks), resting:
            settled, left = attempt(
                store, task, delivery, stopwatch, execute, announce, may_leave=handover.can_settle
            )
    except BaseException as error:
        # A pool process is on its way out, and the main process knows better why.
        if os.getpid() == handover.main_pid and not is_green(error):
            with suppress(TaskQueuesError):  # then the lease lapses
                store.abandon(delivery, Outcome.LOST, f"it raised {error!r}")
        raise
    if left:  # in place of the result's repr, which only an event would show
        return trace_ok_t(None, None, time.monotonic() - began, left)
    if delivery.is_batch and settled:
        # The last field is what the main process gets, and would put into its `task-succeeded`.
        return trace_ok_t(
            None, None, time.monotonic() - began, [e for e in events if e.id in settled]
        )
    return (settled and accounts.get(delivery.ids[0])) or _ignored()


def _call_in_batch(task: Task, claim: Claim, message: Call) -> Call:
    call = call_of(Payload(claim.id, task.name, claim.envelope, claim.body))
    for name in ("hostname", "delivery_info", "is_eager"):
        call.request[name] = message.request.get(name)
    return call


def _ignored() -> trace_ok_t:
    """Return what makes Celery acknowledge the message and report nothing."""
    try:
        raise Ignore
    except Ignore as ignore:
        return trace_ok_t(ExceptionInfo(internal=True), TraceInfo(states.IGNORED, ignore), 0, None)
