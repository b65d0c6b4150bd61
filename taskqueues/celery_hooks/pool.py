"""The requests that a worker's main process holds. Celery keeps them in `celery.worker.state`."""

import logging
import signal
from collections.abc import Callable, Container
from typing import Any
from weakref import WeakSet

from celery.concurrency.prefork import TaskPool as Prefork
from celery.worker import WorkController
from celery.worker import state as worker_state
from celery.worker.request import Request

from taskqueues.celery_hooks import time_limits
from taskqueues.store.records import Delivery
from taskqueues.worker.stopwatch import Readings

logger = logging.getLogger(__name__)


class WorkerPool:
    def __init__(self, worker: WorkController) -> None:
        self._worker = worker
        # Returns the routed queues whose jobs this worker may claim.
        self.matched_queues: Callable[[], Container[str]] = tuple
        # Requests that the pool has been given, but has not yet been heard to accept. Celery
        # forgets these when it loses the broker, though they may be running.
        self.handed_over: WeakSet[Request] = WeakSet()
        self.readings: Readings | None = None

    def start(self) -> None:
        """Celery's own pool must have been started."""
        self.readings = self.readings or time_limits.install(self._worker)

    @staticmethod
    def is_busy() -> bool:
        return bool(worker_state.active_requests)

    def held(self) -> list[Delivery]:
        return [request.delivery for request in self._requests()]

    def kill(self, delivery: Delivery) -> None:
        if isinstance(self._worker.pool, Prefork):  # no other pool can stop a task
            self._worker.consumer.call_soon(self._kill, delivery.token)

    def keep_handed_over(self, celerys_on_close: Callable[[], Any]) -> None:
        """On losing Redis, a prefork pool drops what it has not heard to be accepted.

        A job that it has already written to a process, which `_write_to` shows, runs all the same.
        It must stay in view to keep its lease.
        """
        for request in list(self.handed_over):
            pending = request._apply_result and request._apply_result()
            if getattr(pending, "_write_to", None):
                pending.discard = lambda: None
        celerys_on_close()

    def _kill(self, token: str) -> None:
        # In the event loop, so the process cannot be given another job between check and signal.
        for request in self._requests():
            if request.delivery.token == token and request in worker_state.active_requests:
                logger.warning("Job %r is no longer this worker's; stopping it", request.id)
                self._worker.pool.terminate_job(request.worker_pid, signal.SIGKILL)

    def _requests(self) -> list[Request]:
        while True:
            try:
                # In the order in which a request passes through them, so that none is missed.
                held = {
                    *worker_state.reserved_requests,
                    *self.handed_over,
                    *worker_state.active_requests,
                }
            except RuntimeError:  # the event loop changed a set meanwhile
                continue
            return [request for request in held if getattr(request, "delivery", None)]
