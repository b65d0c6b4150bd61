"""What the pool runs for a job's message: an attempt, with Celery's tracer in the middle.

The tracer calls the task's function and its hooks, sends the chain's next step and stores the
result. The claim comes before all of that, so a duplicate message triggers none of it. The settle
comes after all of it, so a crash cannot fall between the commit and the next step.
"""

import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from billiard.einfo import ExceptionInfo
from celery import Task, current_app
from celery.app import trace
from celery.app.task import Context
from celery.app.trace import trace_ok_t
from kombu.serialization import loads, prepare_accept_content

from taskqueues.celery_hooks.patches.tracer import Tracer
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome, succeeded_or_failed
from taskqueues.model.batching import batching_of
from taskqueues.model.messages.envelope import Call, call_of
from taskqueues.model.messages.payload import GARBLED, Decoded
from taskqueues.model.records import Payload, Taken
from taskqueues.model.text import first_line
from taskqueues.running.run import Run
from taskqueues.running.slot import SharedSlot
from taskqueues.servers.interface import Servers, servers_of
from taskqueues.worker import programs
from taskqueues.worker.bot import units
from taskqueues.worker.bot.resources import Holding
from taskqueues.worker.logs.jobs import Capture, keeps_log, logged
from taskqueues.worker.logs.writer import LogWriter
from taskqueues.worker.pool.attempt import RunClaims, Stopped, attempt
from taskqueues.worker.pool.batch import Batch
from taskqueues.worker.pool.in_turn import in_turn
from taskqueues.worker.pool.outcome import ending_of, failed_outside_body

logger = logging.getLogger(__name__)

# A pool process whose job has run this long gives its idle connections back to PostgreSQL.
_LONG_SECONDS = 2
# The fields of a request that go into the `task-received` event.
RECEIVED = ("root_id", "parent_id", "retries", "expires", "argsrepr", "kwargsrepr")


class Handover(NamedTuple):
    """What the main process gives to the pool."""

    task: Task
    delivery: Delivery
    slot: SharedSlot
    holding: Holding
    has_own_process: bool
    # False for a pack while events are off, since a pack's reports are used only for events.
    wants_reports: bool
    # The fields from which Celery builds `self.request`, and (body, content type, encoding).
    request: Decoded
    body: tuple[bytes, str, str]
    # None unless the task keeps its log.
    capture: Capture | None

    def __reduce__(self) -> tuple[object, ...]:
        """Send the task by its name, since a package's own task class may not be picklable."""
        return _handover_of, (self.task.name, *self[1:])


def _handover_of(task_name: str, *rest: Any) -> Handover:
    return Handover(current_app.tasks[task_name], *rest)


class Report(NamedTuple):
    """What Celery's events say of a job that has committed."""

    job_id: str
    received: Decoded
    error: ExceptionInfo | None
    shown_result: str | None
    runtime: float | None


class Reports(NamedTuple):
    """What the pool gives back."""

    begun: int
    succeeded: int
    # From the start of the first job to the end of the last.
    seconds: float
    jobs: list[Report]
    # What the delivery says of its bot; see `succeeded_or_failed`.
    verdict: bool | None


class _Jobs:
    """Runs a message's jobs through Celery's tracer, and keeps what that returned."""

    def __init__(
        self,
        task: Task,
        tracer: Tracer,
        message: Call,
        holding: Holding,
        capture: Capture | None,
        *,
        wants_reports: bool,
    ) -> None:
        self._task = task
        self._tracer = tracer
        self._message = message
        self._holding = holding
        self._capture = capture
        self._wants_reports = wants_reports
        self._began = self._ended = 0.0
        self._endings: list[Ending] = []
        self.traced: dict[str, tuple[Decoded, trace_ok_t]] = {}

    def attempt(self, delivery: Delivery, slot: SharedSlot) -> set[str]:
        servers = servers_of(self._task.app)
        run: RunClaims
        if batching_of(self._task):
            batch = Batch(self._task, slot, self._holding.devices, self._call_for, self._capture)
            run = partial(batch.run, self._execute_and_note, not self._wants_reports, self._endings)
        else:
            execute = logged(self._execute_and_note, self._capture)
            run = partial(in_turn, servers, delivery, slot, execute, partial(self._keep, slot))
        with units.holding(self._holding.locks, programs.mark_of(delivery.token)):
            return attempt(servers, delivery, run)

    def reports(self, committed: set[str]) -> Reports:
        jobs = [self._report(job_id) for job_id in self.traced if job_id in committed]
        succeeded = sum(ending.outcome == Outcome.SUCCEEDED for ending in self._endings)
        seconds, verdict = self._ended - self._began, succeeded_or_failed(self._endings)
        return Reports(len(self._endings), succeeded, seconds, list(filter(None, jobs)), verdict)

    def attempt_or_lose(self, delivery: Delivery, slot: SharedSlot) -> set[str]:
        try:
            return self.attempt(delivery, slot)
        except Exception as error:  # a thread pool would swallow it
            logger.exception("The attempt at job %r broke off", delivery.ids[0])
            with suppress(TaskQueuesError):  # if this fails too, the relay takes the job back
                endings = delivery.all_ending(Outcome.LOST, f"it raised {error!r}")
                servers_of(self._task.app).settle(delivery, endings)
            return set()

    def _keep(self, slot: SharedSlot, ending: Ending) -> bool:
        return slot.put_in_tray((ending, self._report(ending.id)))

    def _report(self, job_id: str) -> Report | None:
        if job_id not in self.traced:
            return None
        request, traced = self.traced[job_id]
        received = {name: request.get(name) for name in RECEIVED}
        error = traced.retval if traced.info else None
        return Report(job_id, received, error, traced.retstr, traced.runtime)

    def _execute_and_note(self, run: Run, claim: Claim) -> Ending:
        self._began = self._began or time.monotonic()
        ending = self._execute(run, claim)
        self._ended = time.monotonic()
        self._endings.append(ending)
        return ending

    def _execute(self, run: Run, claim: Claim) -> Ending:
        run.devices = self._holding.devices
        try:
            args, kwargs, request = self._call_for(claim)
        except GARBLED as error:
            reason = f"its stored message is garbled ({first_line(error)})"
            return Ending(claim.id, Outcome.FAILED, reason)
        try:
            traced = self._tracer(claim.id, args, kwargs, request)
        except Exception as error:  # from a hook or an errback; running it again would not help
            logger.exception("Job %r failed outside its task's body", claim.id)
            return failed_outside_body(run, claim, error)
        ending = ending_of(self._task.backend, run, claim, request, traced)
        if self._wants_reports and (ending.traced or ending.outcome == Outcome.FAILED):
            self.traced[claim.id] = request, traced
        return ending

    def _call_for(self, claim: Claim) -> Call:
        call = self._message
        if claim.envelope:  # a pack's message only names its jobs
            call = call_of(Payload(claim.id, self._task.name, claim.envelope, claim.body))
            for name in ("hostname", "delivery_info"):
                call.request[name] = self._message.request[name]
        request = call.request
        request["expires"] = claim.expires_at and claim.expires_at.isoformat()
        if claim.redelivered:
            request["delivery_info"] = {**request["delivery_info"], "redelivered": True}
        if "tags" in request or "devices" in request:
            # Celery makes an attribute of each header, and these two would hide the job's own.
            request["headers"] = Context(request).headers
            request.pop("tags", None)
            request.pop("devices", None)
        return call


def run_delivery(handover: Handover) -> Reports:
    task, delivery, servers = handover.task, handover.delivery, servers_of(handover.task.app)
    jobs = _Jobs(
        task,
        task.__trace__,
        _call_in(handover),
        handover.holding,
        handover.capture,
        wants_reports=handover.wants_reports,
    )
    committed: set[str] = set()
    try:
        with _unless_stopped(handover.slot), _with_the_process(handover, servers):
            committed = jobs.attempt_or_lose(delivery, handover.slot)
    except Stopped:
        if handover.has_own_process:
            raise
    return jobs.reports(committed)


def run_here(task: Task, job: Taken, worker: str, holding: Holding) -> BaseException | None:
    """Run a job in this process as a worker would, and return what its task raised."""
    call = call_of(job.payload)
    where = {"exchange": "", "routing_key": job.queue, "priority": job.priority}
    call.request.update(hostname=worker, delivery_info=where)
    writer = LogWriter(servers_of(task.app).append_logs)
    capture = writer.capture if keeps_log(task) else None
    tracer = trace.build_tracer(task.name, task, app=task.app)
    jobs = _Jobs(task, tracer, call, holding, capture, wants_reports=True)
    delivery = Delivery([job.id], [job.generation], str(uuid.uuid4()), worker, job.queue)
    jobs.attempt(delivery._replace(devices=holding.devices), SharedSlot())
    writer.store()
    return next((traced.info.retval for _, traced in jobs.traced.values() if traced.info), None)


@contextmanager
def _unless_stopped(slot: SharedSlot) -> Iterator[None]:
    """Publish this process's pid for the supervisor, and raise `Stopped` if it orders a stop.

    The order is checked again at the end, so that a process which is about to be signalled does not
    go on to another delivery.
    """
    slot.set_pid(os.getpid())
    if slot.is_stopped:
        raise Stopped
    yield
    slot.set_pid(0)
    if slot.is_stopped:
        slot.set_pid(os.getpid())
        raise Stopped


@contextmanager
def _with_the_process(handover: Handover, servers: Servers) -> Iterator[None]:
    """Do what is possible only for a run that has its process to itself."""
    if not handover.has_own_process:
        yield
        return
    mark = programs.mark_of(handover.delivery.token)
    with programs.marked(mark), servers.closing_idle_connections_after(_LONG_SECONDS):
        yield


def _call_in(handover: Handover) -> Call:
    accept = prepare_accept_content(handover.task.app.conf.accept_content)
    args, kwargs, embedded = loads(*handover.body, accept=accept)
    return Call(args, kwargs, {**handover.request, **(embedded or {})})
