"""A job's message in the worker's main process, which sees the endings that a run cannot report."""

import os
import uuid
from functools import cached_property
from typing import Any

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import states
from celery.app.task import Context
from celery.concurrency.base import BasePool
from celery.exceptions import InvalidTaskError, TimeLimitExceeded
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Message

from taskqueues.celery_hooks.running.events import send_all, wants_task_events
from taskqueues.celery_hooks.running.pool import WorkerPool
from taskqueues.celery_hooks.running.tracer import Handover
from taskqueues.model.attempts import Delivery, Ending, Outcome
from taskqueues.model.messages.results import encode_error
from taskqueues.model.messages.stamp import HEADER, Stamp, stamp_in
from taskqueues.model.records import Result
from taskqueues.model.text import first_line
from taskqueues.worker.bot.stock import NOTHING
from taskqueues.worker.heartbeat import Heartbeat
from taskqueues.worker.settler import Settler

_SHUT_DOWN = Outcome.INTERRUPTED, "its worker was shut down"


def delivery_of(stamp: Stamp, worker: str) -> Delivery:
    return Delivery(stamp.ids, stamp.generations, str(uuid.uuid4()), worker, None, stamp.is_batch)


class JobRequest(Request):  # type: ignore[misc]
    heartbeat: Heartbeat
    settler: Settler
    worker_pool: WorkerPool
    delivery: Delivery | None = None
    holding = NOTHING
    _abandoned = False

    def __init_subclass__(cls) -> None:
        """Celery's fast subclass has an `on_success` that does not call its base's."""
        if celerys := vars(cls).get("on_success"):

            def on_success(self: JobRequest, returned: Any, **kwargs: Any) -> None:
                failed, value, seconds = returned
                if self.delivery and isinstance(value, Ending):
                    self.settler.add(self.delivery, value)
                    returned = failed, None, seconds
                celerys(self, returned, **kwargs)
                if self.holding.amounts:
                    self.worker_pool.fetch_anew()

            cls.on_success = on_success

    def __init__(self, message: Message, *args: Any, **kwargs: Any) -> None:
        super().__init__(message, *args, **kwargs)
        if HEADER not in self.request_dict:
            return
        stamp = stamp_in(message.headers)
        if stamp is None:
            raise InvalidTaskError(f"its {HEADER!r} header is garbled")
        self.delivery = delivery_of(stamp, self.hostname)
        self._take_resources()  # at once, so that the next fetch goes by what is left
        if stamp.revived:
            worker_state.revoked.discard(self.id)

    def revoked(self) -> bool:
        """Celery asks this last before it hands the request to the pool."""
        if super().revoked():
            self._abandon(Outcome.CANCELLED, "revoked")
            return True
        if self.delivery and not self._take_resources():
            self._abandon(Outcome.INTERRUPTED, "its worker's resources were in use")
            worker_state.task_ready(self)
            self.acknowledge()
            return True
        if self.delivery:
            queue = self.delivery_info["routing_key"]
            matched = queue if queue in self.worker_pool.matched_queues() else None
            wants_events = self.task.send_events and wants_task_events(self.eventer)
            readings = self.worker_pool.readings if self._has_time_limit() else None
            self.request_dict[HEADER] = Handover(
                self.delivery._replace(matched_queue=matched),
                os.getpid(),
                readings.path if readings else None,
                wants_events,
                self.holding,
                can_settle=not wants_events,
            )
            self.worker_pool.handed_over.add(self)
        return False

    def send_event(self, type: str, **fields: Any) -> None:
        if self.delivery and self.delivery.is_batch and type == "task-succeeded":
            send_all(self.eventer, fields["result"])
        else:
            super().send_event(type, **fields)

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        super().on_accepted(pid, time_accepted)
        self.worker_pool.handed_over.discard(self)

    def terminate(self, pool: BasePool, signal: str | int | None = None) -> None:
        self._abandon(Outcome.CANCELLED, "revoked")
        super().terminate(pool, signal)

    def cancel(
        self, pool: BasePool, signal: str | int | None = None, emit_retry: bool = True
    ) -> None:
        self._abandon(*_SHUT_DOWN)
        super().cancel(pool, signal, emit_retry and not self.delivery)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if self.delivery and self.delivery.is_batch and not soft:
            # The limit is each job's own, so they get it one by one.
            self._abandon(Outcome.LOST, "its batch ran out of time")
        elif not soft:
            result = encode_error(states.FAILURE, error := TimeLimitExceeded(timeout))
            self._abandon(Outcome.FAILED, f"TimeLimitExceeded: {error}", result)
        super().on_timeout(soft, timeout)

    def on_failure(
        self, exc_info: ExceptionInfo, send_failed_event: bool = True, return_ok: bool = False
    ) -> None:
        self.worker_pool.handed_over.discard(self)
        error = exc_info.exception
        error = error.exc if isinstance(error, ExceptionWithTraceback) else error
        if self.delivery and isinstance(error, TimeLimitExceeded):
            send_failed_event, return_ok = False, True  # `on_timeout` has sent the event and signal
        if not self.delivery or return_ok or self._abandoned:
            super().on_failure(exc_info, send_failed_event, return_ok)
            return
        # Celery would fail the task for good; the row decides whether it gets another delivery.
        reason = f"its process died ({type(error).__name__}: {first_line(error)})"
        self._abandon(*(_SHUT_DOWN if self.heartbeat.stopping else (Outcome.LOST, reason)))
        worker_state.task_ready(self)
        self.acknowledge()
        self.send_event("task-retried", exception=repr(error), traceback=exc_info.traceback)

    # Celery records the endings above in the event loop, unfenced, and draws their consequences.
    # For a job, the store does both, so Celery is left with nothing to store and nobody to tell.

    @property
    def store_errors(self) -> bool:
        return not self.delivery and bool(super().store_errors)

    @cached_property  # as Celery's is, whose function is therefore at `.func`
    def _context(self) -> Context:
        context = Request._context.func(self)
        if self.delivery:
            context.errbacks = context.chain = context.chord = None
        return context

    def _has_time_limit(self) -> bool:
        own = (*self.time_limits, self.task.time_limit, self.task.soft_time_limit)
        return any(own) or self.worker_pool.has_time_limit

    def _take_resources(self) -> bool:
        """It is asked again before the start, since a wait for `rate_limit` holds nothing."""
        self.holding = NOTHING
        taken = self.worker_pool.stock.take(self.delivery_info["routing_key"])
        self.holding = taken or NOTHING
        return taken is not None

    def _abandon(self, outcome: Outcome, error: str, result: Result | None = None) -> None:
        if self.delivery and not self._abandoned:
            self._abandoned = True
            self.heartbeat.abandon(self.delivery, outcome, error, result)
