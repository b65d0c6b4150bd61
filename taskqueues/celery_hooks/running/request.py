"""A job's message in the worker's main process, from its arrival until the pool reports back."""

import logging
import os
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from billiard.pool import SIG_SOFT_TIMEOUT
from celery import signals
from celery.app.task import Context
from celery.concurrency.base import BasePool
from celery.exceptions import Ignore, InvalidTaskError, TaskRevokedError, TimeLimitExceeded
from celery.platforms import signals as signal_names
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Message

from taskqueues.celery_hooks.patches import prefork
from taskqueues.celery_hooks.patches.time_limit import CALLS_HOOKS, time_out
from taskqueues.celery_hooks.running import events
from taskqueues.celery_hooks.running.in_pool import Handover, Reports, run_delivery
from taskqueues.celery_hooks.running.main_process import MainProcess
from taskqueues.celery_hooks.running.task import without_row
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.model.messages.stamp import HEADER, Stamp, stamp_in
from taskqueues.model.text import first_line
from taskqueues.worker.bot.stock import NOTHING
from taskqueues.worker.supervisor import Assignment, Cause

logger = logging.getLogger("taskqueues.celery_hooks.pool")


def delivery_of(stamp: Stamp, worker: str) -> Delivery:
    token = str(uuid.uuid4())
    return Delivery(
        stamp.ids, stamp.generations, token, worker, None, stamp.is_pack, stamp.queued_at
    )


class JobRequest(Request):  # type: ignore[misc]
    """It is mixed into each task's `Request`. For a plain Celery message it changes nothing."""

    main: MainProcess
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
        # Reserve again: a request holds no resources while it waits for a `rate_limit`.
        if not self._take_resources():
            self._give_up(
                Outcome.INTERRUPTED, "its worker's resources were in use, or out of service"
            )
        main, queue = self.main, self.delivery_info["routing_key"]
        self.delivery = self.delivery._replace(
            matched_queue=queue if queue in main.matched_queues else None,
            bot=main.conduct.bot_id if main.conduct and queue in main.matched_queues else None,
            devices=self.holding.devices,
            max_lost=getattr(self.task, "max_lost_deliveries", None),
        )
        hard, soft = self.time_limits
        soft = soft or self.task.soft_time_limit or main.worker.soft_time_limit
        self.assignment = assignment = Assignment(
            delivery=self.delivery,
            slot=main.supervisor.new_slot(),
            holding=self.holding,
            time_limit=hard or self.task.time_limit or main.worker.time_limit,
            soft_time_limit=soft if main.has_processes else None,
            send_signal=partial(self._send_signal, pool),
            raise_soft_limit=self._raise_soft_limit,
        )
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

    def leave_pool(self) -> None:
        assert self.assignment
        self.main.supervisor.release(self.assignment)
        self.main.handed_over.pop(self.assignment.delivery.token, None)
        self.assignment = self.pending = None  # both refer back to this request

    def _on_return(self, returned: object) -> None:
        assert self.delivery
        if not self.assignment:
            return
        if self.assignment.cause or not isinstance(returned, Reports):
            self._on_death(returned if isinstance(returned, ExceptionInfo) else None)
            return
        if self.main.conduct:
            self.main.conduct.note(self.delivery, returned.verdict)
        self.leave_pool()
        if self.delivery.is_pack:
            for report in returned.jobs:
                events.send_all(self.eventer, self.task, report)
            self._drop()
        elif returned.jobs:
            [job] = returned.jobs
            self.on_success((bool(job.error), job.error or job.shown_result, job.runtime))
            self.main.has_room.set()
        elif not returned.any_claimed and self.id in worker_state.revoked:
            self._say_revoked(signum=None)
        else:
            self._drop()

    def _on_death(self, info: ExceptionInfo | None) -> None:
        """Handle a run that was stopped or died, and send the events that match its outcome."""
        if not (assignment := self.assignment):
            return
        error = events.exception_in(info) if info else Ignore()
        if not assignment.cause:
            assignment.detail = f"{type(error).__name__}: {first_line(error)}"
            assignment.cause = (
                Cause.SHUTDOWN if self.main.heartbeat.is_shutting_down else Cause.DIED
            )
        self.leave_pool()
        if assignment.delivery.is_pack or assignment.cause in (Cause.LEASE_LOST, Cause.SLOW_HOOK):
            self._drop()
        elif assignment.cause is Cause.TERMINATED:
            self._say_revoked(assignment.stop_signal)
        elif assignment.cause is Cause.TIME_LIMIT:
            self._say_timed_out(assignment.time_limit)
        else:
            self.send_event(
                "task-retried", exception=repr(error), traceback=info and info.traceback
            )
            self._drop()

    def _say_timed_out(self, limit: float | None) -> None:
        """Call the task's failure hooks here, in the main process."""
        info = events.info_about(TimeLimitExceeded(limit))
        try:
            without_row(self.task, partial(time_out, self, limit, info))
        except Exception:
            logger.exception("A hook failed after job %r overran its time limit", self.id)
        self.on_failure(info, send_failed_event=not CALLS_HOOKS, return_ok=True)

    def _say_revoked(self, signum: int | None) -> None:
        how = {"terminated": signum is not None, "signum": signum, "expired": False}
        self.send_event("task-revoked", **how)
        signals.task_revoked.send(self.task, request=Context(self.request_dict), **how)
        self._drop()

    def _drop(self) -> None:
        worker_state.task_ready(self)
        self.main.has_room.set()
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
            self.holding = self.main.stock.holding_of("", self.delivery.devices or {})
            return True
        self.holding = NOTHING
        taken = self.main.stock.take(self.delivery_info["routing_key"], self._source)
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
            self.on_timeout(True, assignment.soft_time_limit)
            with suppress(ProcessLookupError):
                os.kill(pid, SIG_SOFT_TIMEOUT)
