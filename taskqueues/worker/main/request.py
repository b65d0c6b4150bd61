"""A job's message in the worker's main process, from its arrival until the pool reports back."""

import os
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from billiard.pool import SIG_SOFT_TIMEOUT
from celery.concurrency.base import BasePool
from celery.exceptions import Ignore, InvalidTaskError, TaskRevokedError
from celery.platforms import signals as signal_names
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Message

from taskqueues.celery_hooks.patches import prefork
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.model.batching import batching_of
from taskqueues.model.messages.ticket import HEADER, Stamp, stamp_in
from taskqueues.model.text import first_line
from taskqueues.worker import events
from taskqueues.worker.bot.resources import NOTHING
from taskqueues.worker.events import say_revoked, say_stopped
from taskqueues.worker.main.packs import Cut, largest_pack, limit_time
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Assignment, Cause
from taskqueues.worker.pool.outcome import exception_in
from taskqueues.worker.pool.turn import Handover, Reports, run_delivery


def delivery_of(stamp: Stamp, worker: str) -> Delivery:
    token = str(uuid.uuid4())
    return Delivery(
        stamp.ids,
        stamp.generations,
        token,
        worker,
        is_pack=stamp.is_pack,
        fetches_payloads=stamp.is_pack,
        queued_at=stamp.queued_at,
    )


class JobRequest(Request):  # type: ignore[misc]
    """It is mixed into each task's `Request`. For a plain Celery message it changes nothing."""

    main: MainProcess
    # The task has a `Request` class of its own.
    is_customised = False
    cut: Cut | None = None
    delivery: Delivery | None = None
    holding = NOTHING
    assignment: Assignment | None = None
    pending: Any = None

    def __init_subclass__(cls) -> None:
        """Wrap a subclass's `execute_using_pool`: Celery generates one that never calls ours."""
        if celerys := vars(cls).get("execute_using_pool"):
            cls.execute_using_pool = lambda self, pool, **options: (  # type: ignore[method-assign]
                self._hand_over(pool) if self.delivery else celerys(self, pool, **options)
            )

    def __init__(self, message: Message, *args: Any, **kwargs: Any) -> None:
        super().__init__(message, *args, **kwargs)
        self.delivery, self._is_revived = getattr(message, "delivery", None), False
        if not self.delivery:
            if HEADER not in self.request_dict:
                return
            if (stamp := stamp_in(message.headers)) is None:
                raise InvalidTaskError(f"its {HEADER!r} header is garbled")
            del self.request_dict[HEADER]  # a retry would copy it
            self.delivery, self._is_revived = delivery_of(stamp, self.hostname), stamp.revived
        self._source = self.main.last_source
        # Reserve resources at once, so that the next fetch asks only for jobs that still fit.
        self._take_resources()

    @property
    def store_errors(self) -> bool:
        return not self.delivery and bool(super().store_errors)

    def revoked(self) -> bool:
        """Ignore the worker's list of revoked ids for a job. The claim checks the job's row."""
        return not self.delivery and bool(super().revoked())

    def execute_using_pool(self, pool: BasePool, **options: Any) -> Any:
        if not self.delivery:
            return super().execute_using_pool(pool, **options)
        return self._hand_over(pool)

    def _hand_over(self, pool: BasePool) -> None:
        assert self.delivery
        # When Celery fails a request in the main process, it fails the chain and calls the
        # errbacks, without checking that the job is still ours. The store does that for jobs, so
        # hide them from Celery, now that `task_received` has seen them. The pool process decodes
        # the body again, and still gets them.
        for name in ("errbacks", "chain", "chord"):
            (self.message.payload[2] or {}).pop(name, None)
        if self._is_revoked_by_stamp():
            self._give_up(Outcome.CANCELLED, "revoked")
        if self.main.supervisor.is_stopping_all:
            self._give_up(Outcome.INTERRUPTED, "its worker was shut down")
        # Reserve again. `MainProcess.holdings` does not count a request that waits for Celery's
        # `rate_limit`, so another job may have taken its resources.
        if not self._take_resources():
            self._give_up(
                Outcome.INTERRUPTED, "its worker's resources were in use, or out of service"
            )
        main, queue = self.main, self.delivery_info["routing_key"]
        self.delivery = self.delivery._replace(
            matched_queue=queue if queue in main.matched_queues else None,
            bot=main.failure_tracker.bot_id
            if main.failure_tracker and queue in main.matched_queues
            else None,
            devices=self.holding.devices,
            max_lost=getattr(self.task, "max_lost_deliveries", None),
        )
        goes_in_turn = self.delivery.is_pack and not batching_of(self.task)
        self.assignment = assignment = Assignment(
            delivery=self.delivery,
            slot=main.supervisor.new_slot(with_tray=goes_in_turn),
            holding=self.holding,
            send_signal=partial(self._send_signal, pool),
            raise_soft_limit=self._raise_soft_limit,
        )
        limit_time(main, assignment, self)
        if goes_in_turn:
            self.cut = Cut(main, self, assignment)
            assignment.split_pack = self.cut.begin
        main.supervisor.watch(assignment)
        main.handed_over[self.delivery.token], self.holding = self, NOTHING
        handover = Handover(
            self.task,
            self.delivery,
            assignment.slot,
            assignment.holding,
            main.has_processes,
            not self.delivery.is_pack or events.are_wanted(self.eventer, self.task),
            self.request_dict,
            (self.body, self.content_type, self.content_encoding),
            main.logs.capture_for(self.task),
        )
        self.pending = pool.apply_async(
            run_delivery,
            args=(handover,),
            accept_callback=self.on_accepted,
            callback=self._on_return,
            error_callback=self._on_death,
            timeout=0,  # the supervisor enforces the limits, since a pool would time a whole pack
            correlation_id=self.id,
        )
        if main.has_processes and self.pending:
            prefork.drop_time_limits(self.pending)

    def terminate(self, pool: BasePool, signal: str | int | None = None) -> None:
        if not self.delivery:
            super().terminate(pool, signal)
        elif self.assignment:
            self.stop_with(signal)
            self.main.supervisor.stop(self.assignment, Cause.TERMINATED)

    def cancel(self, pool: BasePool, *args: Any, **options: Any) -> None:
        """Celery calls this in a cold shutdown."""
        if self.assignment:
            self.main.supervisor.stop(self.assignment, Cause.SHUTDOWN)
        else:
            super().cancel(pool, *args, **options)

    def stop_with(self, signal: str | int | None) -> None:
        """Honour the `signal` that `revoke` was given."""
        if self.assignment and signal:
            self.assignment.stop_signal = signal_names.signum(signal)

    def send_event(self, type: str, **fields: Any) -> None:
        if not (self.delivery and self.delivery.is_pack):
            super().send_event(type, **fields)

    def info(self, safe: bool = False) -> Any:
        """To `inspect active`, a pack that has been cut is its remaining job."""
        return self.cut.alone.info(safe) if self.cut and self.cut.alone else super().info(safe)

    def leave_pool(self) -> None:
        assert self.assignment
        self.main.supervisor.release(self.assignment)
        self.main.handed_over.pop(self.assignment.delivery.token, None)
        self.assignment = self.pending = self.cut = None  # they refer back to this request

    def _on_return(self, returned: object) -> None:
        assert self.delivery
        if not self.assignment:
            return
        if self.assignment.cause or not isinstance(returned, Reports):
            self._on_death(returned if isinstance(returned, ExceptionInfo) else None)
            return
        if self.main.failure_tracker:
            self.main.failure_tracker.note(self.delivery, returned.verdict)
        cut = self.cut
        self.leave_pool()
        self._note_pace(returned)
        if self.delivery.is_pack:
            self._tell_of_pack(returned, cut)
        elif returned.jobs:
            [job] = returned.jobs
            self.on_success((bool(job.error), job.error or job.shown_result, job.runtime))
            self.main.on_free_place()
        elif not returned.begun and self.id in worker_state.revoked:
            say_revoked(self, signum=None)
            self._drop()
        else:
            self._drop()

    def _note_pace(self, returned: Reports) -> None:
        assert self.delivery
        if returned.begun and not batching_of(self.task):
            queue = self.delivery_info["routing_key"]
            self.main.timings.note(
                self.task.name,
                queue,
                returned.succeeded,
                returned.seconds,
                most=largest_pack(self.main, self.task, queue),
                was_pack=self.delivery.is_pack,
            )

    def _tell_of_pack(self, returned: Reports, cut: Cut | None) -> None:
        for report in returned.jobs:
            if cut and cut.alone and cut.alone.id == report.job_id:
                events.send_end(self.eventer, report)
            elif not (cut and report.job_id in cut.told):
                events.send_all(self.eventer, self.task, report)
        # For `inspect stats`. Celery has counted the pack as one.
        worker_state.total_count[self.task.name] += returned.begun - 1
        worker_state.all_total_count[0] += returned.begun - 1
        self._drop()

    def _on_death(self, info: ExceptionInfo | None) -> None:
        """Handle a run that was stopped or died, and send the events that match its outcome."""
        if not (assignment := self.assignment):
            return
        error = exception_in(info) if info else Ignore()
        if not assignment.cause:
            assignment.detail = f"{type(error).__name__}: {first_line(error)}"
            assignment.cause = (
                Cause.SHUTDOWN if self.main.heartbeat.is_shutting_down else Cause.DIED
            )
        cut, say = self.cut, partial(say_stopped, assignment, error, info)
        self.leave_pool()
        if cut:
            cut.with_the_job(say)
        elif not assignment.delivery.is_pack:
            say(self)
        self._drop()

    def _drop(self) -> None:
        worker_state.task_ready(self)
        self.main.on_free_place()
        self.acknowledge()

    def _give_up(self, outcome: Outcome, reason: str) -> None:
        assert self.delivery
        self.main.record(self.delivery, self.delivery.all_ending(outcome, reason))
        self._drop()
        raise TaskRevokedError(self.id)  # so that Celery frees the place that it took in the pool

    def _is_revoked_by_stamp(self) -> bool:
        """Check for `revoke_by_stamped_headers`, which only workers remember.

        It does not apply to a job that an operator has retried.
        """
        if self._is_revived or not self.stamped_headers:
            return False
        worker_state.revoked.discard(self.id)
        return bool(super().revoked())

    def _take_resources(self) -> bool:
        if self.delivery and self.delivery.granted:  # the gateway has chosen its units
            self.holding = self.main.resources.holding_of("", self.delivery.devices or {})
            return True
        self.holding = NOTHING
        taken = self.main.resources.take(self.delivery_info["routing_key"], self._source)
        self.holding = taken or NOTHING
        return taken is not None

    def _send_signal(self, pool: BasePool, number: int) -> None:
        if self.main.has_processes:
            if (assignment := self.assignment) and (pid := assignment.slot.pid):
                pool.terminate_job(pid, number)
        elif pool.is_green:
            pool.terminate_job(self.worker_pid, number)

    def _raise_soft_limit(self) -> None:
        if (assignment := self.assignment) and (pid := assignment.slot.pid):
            ((self.cut and self.cut.alone) or self).on_timeout(True, assignment.soft_time_limit)
            with suppress(ProcessLookupError):
                os.kill(pid, SIG_SOFT_TIMEOUT)
