"""A job's message in the worker's main process, which sees the endings that a run cannot report."""

import os
import uuid
from functools import cached_property
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery.app.task import Context
from celery.exceptions import InvalidTaskError, TimeLimitExceeded
from celery.worker import state as worker_state
from celery.worker.request import Request

from taskqueues._text import first_line
from taskqueues.messages.payload import GARBLED
from taskqueues.store.claim import HEADER, Delivery
from taskqueues.store.conclude import end_delivered, lose
from taskqueues.store.records import JobState
from taskqueues.worker.heartbeat import Keeper


def delivery_of(message: Any, worker: str) -> Delivery | None:
    """Return None for a plain Celery message, or one whose header is garbled."""
    headers = message.headers if isinstance(message.headers, dict) else {}
    try:
        stamp = headers[HEADER]
        ids, tickets = zip(*stamp.get("batch") or [(headers["id"], stamp["ticket"])], strict=True)
        if all(each.isprintable() for each in ids) and all(type(each) is int for each in tickets):
            token = str(uuid.uuid4())
            return Delivery(list(ids), list(tickets), token, worker, is_batch="batch" in stamp)
    except GARBLED:
        return None
    return None


class JobRequest(Request):  # type: ignore[misc]
    keeper: Keeper
    delivery: Delivery | None = None
    _revoked_here = False

    def __init__(self, message: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(message, *args, **kwargs)
        if HEADER not in self.request_dict:
            return
        self.delivery = delivery_of(message, self.hostname)
        if self.delivery is None:
            raise InvalidTaskError(f"its {HEADER!r} header is garbled")
        if self.request_dict[HEADER].get("revived"):
            worker_state.revoked.discard(self.id)

    def revoked(self) -> bool:
        """Celery asks this last before it hands the request to the pool."""
        if super().revoked():
            self._cancel_job()
            return True
        if self.delivery:
            queue = self.delivery_info["routing_key"]
            matched = queue if queue in self.keeper.matched_queues else None
            self.request_dict[HEADER] = self.delivery._replace(matched_queue=matched), os.getpid()
            self.keeper.handed_over.add(self)
        return False

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        super().on_accepted(pid, time_accepted)
        self.keeper.handed_over.discard(self)

    def terminate(self, pool: Any, signal: Any = None) -> None:
        self._cancel_job()
        super().terminate(pool, signal)

    def cancel(self, pool: Any, signal: Any = None, emit_retry: bool = True) -> None:
        if self.delivery:
            self.keeper.later(lose, self.delivery, "its worker shut down", only_if_claimed=True)
        super().cancel(pool, signal, emit_retry and not self.delivery)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if self.delivery and self.delivery.is_batch and not soft:
            # The limit is each job's own, so they get it one by one.
            self.keeper.later(
                lose, self.delivery, "its batch ran out of time", only_if_claimed=True
            )
        elif self.delivery and not soft:
            error = TimeLimitExceeded(timeout)
            self.keeper.later(
                end_delivered, self.delivery, JobState.FAILED, error, only_if_claimed=True
            )
        super().on_timeout(soft, timeout)

    def on_failure(
        self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False
    ) -> None:
        error = exc_info.exception
        error = error.exc if isinstance(error, ExceptionWithTraceback) else error
        accounted_for = return_ok or self._revoked_here or isinstance(error, TimeLimitExceeded)
        if not self.delivery or accounted_for:
            super().on_failure(exc_info, send_failed_event, return_ok)
            return
        # Celery would fail the task for good; the row decides whether it gets another delivery.
        reason = f"its process died ({type(error).__name__}: {first_line(error)})"
        self.keeper.later(lose, self.delivery, reason)
        worker_state.task_ready(self)
        self.acknowledge()
        self.send_event("task-retried", exception=repr(error), traceback=exc_info.traceback)

    # Celery records the endings above in the event loop, unfenced, and draws their consequences.
    # For a job, `end_jobs` does both, so Celery is left with nothing to store and nobody to tell.

    @property
    def store_errors(self) -> bool:
        return not self.delivery and bool(super().store_errors)

    @cached_property
    def _context(self) -> Context:
        context = Request._context.func(self)
        if self.delivery:
            context.errbacks = context.chain = context.chord = None
        return context

    def _cancel_job(self) -> None:
        if self.delivery and not self._revoked_here:
            self._revoked_here = True
            self.keeper.later(end_delivered, self.delivery, JobState.CANCELLED, "revoked")
