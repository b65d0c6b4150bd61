"""Taking over from a pool process whose set has been cut, or that has been stopped or has died.

The main process commits the jobs that had finished, and gives back those that had not begun. The
*remainder* is the job that was running, or a whole batch. From its claim in the slot, the main
process builds the `Request` that Celery would have had for it, for its limits, hooks and events.
"""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from celery import Task, signals, states
from celery.app.task import Context
from celery.exceptions import InvalidTaskError, TimeLimitExceeded
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Message

from taskqueues.celery_hooks.patches.before_5_7 import CALLS_HOOKS, time_out
from taskqueues.errors import GARBLED
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.batching import BATCH_OVERRAN, batching_of
from taskqueues.model.messages.envelope import call_of, without_arguments
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.messages.results import encode_error
from taskqueues.model.records import Lane, Payload
from taskqueues.model.text import first_line
from taskqueues.producer.task_rules import is_async, rules_of
from taskqueues.running.slot import Progress, Slot, SlotBusy, Uncommitted
from taskqueues.worker import events, programs
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Assignment, Cause
from taskqueues.worker.pool.outcome import info_about
from taskqueues.worker.pool.task import without_row

logger = logging.getLogger(__name__)


class _Described(Request):  # type: ignore[misc]
    # The job's row has its outcome, so Celery must not store one.
    store_errors = False


def request_for(main: MainProcess, payload: Payload, lane: Lane) -> Request | None:
    """Return a `Request` that describes the job, or None if its payload is garbled."""
    with suppress(InvalidTaskError, *GARBLED):
        args, kwargs, headers = call_of(payload)
        for name in ("errbacks", "chain", "chord"):  # as for any job, the store sees to these
            headers.pop(name, None)
        message = Message(
            delivery_info={"exchange": "", "routing_key": lane.queue},
            properties={**headers["properties"], "priority": lane.priority},
        )
        return _Described(
            message,
            headers=headers,
            body=(args, kwargs, {}),
            decoded=True,
            app=main.worker.app,
            hostname=main.worker.hostname,
            eventer=main.worker.consumer.event_dispatcher,
        )
    return None


def running_in(main: MainProcess, progress: Progress) -> Sequence[Claim]:
    """Return the job that the pool process has begun last, or all the jobs of its batch."""
    if not progress.begun:
        return []
    if batching_of(main.worker.app.tasks[progress.claims[0].task]):
        return progress.claims
    return [progress.claims[progress.begun - 1]]


class Remainder:
    def __init__(
        self,
        main: MainProcess,
        first: Delivery,
        slot: Slot,
        seen: Request | None,
        progress: Progress,
    ) -> None:
        """`first` is the turn's first delivery, and `seen` its `Request` if Celery has made one."""
        self._main = main
        claims = running_in(main, progress)
        if progress.delivery:
            self.delivery = progress.delivery._replace(ids=[claim.id for claim in claims])
        else:
            # It has claimed nothing yet. Blame its first job, or one that kills every process
            # during its claim would be given back for ever.
            self.delivery = first if not progress.upcoming else progress.upcoming
            self.delivery = self.delivery._replace(ids=first.ids)
        self.mark = programs.mark_of(self.delivery.token) + max(progress.begun - 1, 0)
        self._task: Task | None = main.worker.app.tasks[claims[0].task] if claims else None
        self._seen, self._claim = seen, claims[0] if len(claims) == 1 else None
        self._release_the_others(progress)
        self.time_limit, self.soft_time_limit = self._limits()
        self.must_not_overlap = bool(self._task and _must_not_overlap(main, self._task))
        if not main.worker.app.conf.worker_disable_prefetch:
            main.in_event_loop(lambda: None)  # it may prefetch now
        if self._task and not batching_of(self._task):
            if len(progress.claims) > 1:
                main.background_calls.add(partial(self._mark_running_alone, claims[0]))
            if not seen and slot.is_in_job:
                self._announce_start(claims[0], time.time() - slot.age)

    def announce_soft_limit(self) -> None:
        if request := self._request(with_arguments=False):
            request.on_timeout(True, self.soft_time_limit)

    def end(self, assignment: Assignment) -> None:
        self._main.record(self.delivery, self._endings(assignment))
        self._main.in_event_loop(partial(self._announce_end, assignment))

    def _request(self, *, with_arguments: bool) -> Request | None:
        """The supervisor's thread does without arguments, whose decoders may be slow or fail."""
        if self._seen or not (claim := self._claim):
            return self._seen
        lane = Lane(claim.queue, claim.priority)
        whole = request_for(self._main, claim.payload, lane) if with_arguments else None
        return whole or request_for(self._main, without_arguments(claim.payload), lane)

    def _limits(self) -> tuple[float | None, float | None]:
        main, task = self._main, self._task
        if not task:
            return None, None
        may_have_own = self._seen or (self._claim and "timelimit" in self._claim.envelope)
        request = self._request(with_arguments=False) if may_have_own else None
        hard, soft = request.time_limits if request else (None, None)
        hard = hard or task.time_limit or main.worker.time_limit
        soft = soft or task.soft_time_limit or main.worker.soft_time_limit
        if main.has_processes or is_async(task):
            return hard, soft
        return hard if main.worker.pool_cls.is_green else None, None

    def _release_the_others(self, progress: Progress) -> None:
        main, running = self._main, set(self.delivery.ids)
        # Each give-back goes to the front of its list, so the later jobs go first.
        if progress.upcoming:
            ids = [each for each in progress.upcoming.ids if each not in running]
            main.give_back(progress.upcoming, ids)
        if progress.delivery and not progress.delivery.granted:
            rest = progress.claims[progress.begun :]
            main.give_back(progress.delivery, [x.id for x in rest if x.id not in running])
        if progress.uncommitted:
            main.background_calls.add(partial(self._settle, progress.uncommitted))

    def _settle(self, jobs: Sequence[Uncommitted]) -> None:
        ours = self._main.servers.settle(self.delivery, [job.ending for job in jobs])
        found = [event for job in jobs if job.ending.id in ours for event in job.events]
        events.send(self._main.direct_servers, self.delivery.worker, found)

    def _mark_running_alone(self, claim: Claim) -> None:
        # It may have been terminated before it began, when there was nothing to stop.
        if not self._main.direct_servers.mark_running_alone(claim):
            self._main.heartbeat.beat_soon()

    def _announce_start(self, claim: Claim, at: float) -> None:
        if self._main.sends_events and self._task and self._task.send_events:
            with suppress(*GARBLED):
                request = call_of(without_arguments(claim.payload)).request
                self._main.send_events(events.of_start(claim, request, at))

    def _endings(self, assignment: Assignment) -> list[Ending]:
        """The settle skips the jobs that have ended, or that another worker has."""
        delivery, cause = self.delivery, assignment.cause
        if cause is Cause.SHUTDOWN:
            return delivery.all_ending(Outcome.INTERRUPTED, "its worker was shut down")
        if cause is Cause.CUT_OFF:
            return delivery.all_ending(Outcome.INTERRUPTED, "its worker could not renew its lease")
        if cause is Cause.DIED:
            error = assignment.death or Exception()
            detail = f"{type(error).__name__}: {first_line(error)}"
            return delivery.all_ending(Outcome.LOST, f"its process died ({detail})")
        if len(delivery.ids) > 1 and cause is Cause.TIME_LIMIT:
            return delivery.all_ending(Outcome.LOST, BATCH_OVERRAN)
        if len(delivery.ids) > 1:
            return delivery.all_ending(Outcome.INTERRUPTED, "its batch was stopped")
        if cause is Cause.TIME_LIMIT:
            error = TimeLimitExceeded(self.time_limit)
            result = encode_error(states.FAILURE, error)
            return delivery.all_ending(Outcome.FAILED, f"TimeLimitExceeded: {error}", result)
        is_terminated = cause is Cause.TERMINATED
        return delivery.all_ending(Outcome.CANCELLED, "revoked") if is_terminated else []

    def _announce_end(self, assignment: Assignment) -> None:
        if not (request := self._request(with_arguments=True)):
            return
        if assignment.cause is Cause.TERMINATED:
            announce_revoked(request, assignment.stop_signal)
        elif assignment.cause is Cause.TIME_LIMIT:
            info = info_about(TimeLimitExceeded(self.time_limit))
            try:
                without_row(request.task, partial(time_out, request, self.time_limit, info))
            except Exception:
                logger.exception("A hook failed after job %r overran its time limit", request.id)
            request.on_failure(info, send_failed_event=not CALLS_HOOKS, return_ok=True)
        elif assignment.cause in (Cause.DIED, Cause.SHUTDOWN, Cause.CUT_OFF):
            request.send_event("task-retried", exception=repr(assignment.death), traceback=None)


def _must_not_overlap(main: MainProcess, task: Task) -> bool:
    """Say whether the task has a limit of one job at a time, and its runs can be stopped."""
    can_stop = main.has_processes or main.worker.pool_cls.is_green or is_async(task)
    return can_stop and any(limit.concurrency == 1 for limit in rules_of(task).limits)


def announce_revoked(request: Request, signum: int | None) -> None:
    how = {"terminated": signum is not None, "signum": signum, "expired": False}
    request.send_event("task-revoked", **how)
    signals.task_revoked.send(request.task, request=Context(request.request_dict), **how)


def tell_of_revoked(main: MainProcess, ids: Collection[str], lane: Lane) -> None:
    """Announce those of these jobs, whose claims have failed, that Celery lists as revoked."""

    def announce() -> None:
        for payload in main.direct_servers.payloads(revoked):
            if request := request_for(main, payload, lane):
                main.in_event_loop(partial(announce_revoked, request, None))

    if revoked := [each for each in ids if each in worker_state.revoked]:
        main.background_calls.add(announce)


def describe_running(main: MainProcess, slot: Slot, safe: bool) -> Decoded | None:
    """Return what `inspect active` shows for the job that is running in the slot."""
    with suppress(SlotBusy):
        for claim in running_in(main, slot.progress())[:1]:
            if request := request_for(main, claim.payload, Lane(claim.queue, claim.priority)):
                request.time_start, request.worker_pid = time.time() - slot.age, slot.pid or None
                request.acknowledged = True
                return cast(Decoded, request.info(safe))
    return None
