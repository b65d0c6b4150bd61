"""The requests that a worker's main process holds. Celery keeps them in `celery.worker.state`."""

import logging
import signal
from collections.abc import Callable, Container
from typing import Any
from weakref import WeakSet

from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool as Prefork
from celery.worker import WorkController
from celery.worker import state as worker_state
from celery.worker.request import Request

from taskqueues.celery_hooks.running import time_limits
from taskqueues.model.attempts import Delivery
from taskqueues.model.resources import Inventory
from taskqueues.worker.board import Readings
from taskqueues.worker.bot.stock import Holding, Stock
from taskqueues.worker.settler import Settler

logger = logging.getLogger("taskqueues.celery_hooks.pool")


class WorkerPool:
    def __init__(self, worker: WorkController, settler: Settler) -> None:
        self._worker = worker
        self._settler = settler
        # Returns the routed queues whose jobs this worker may claim.
        self.matched_queues: Callable[[], Container[str]] = tuple
        # Requests that the pool has been given, but has not yet been heard to accept. Celery
        # forgets these when it loses the broker, though they may be running.
        self.handed_over: WeakSet[Request] = WeakSet()
        self.readings: Readings | None = None
        self.stock = Stock(Inventory(), None, self.holdings)
        # Ends a fetch that is waiting, since it leaves out the queues whose jobs did not fit.
        self.fetch_anew: Callable[[], None] = lambda: None
        self.on_fetch: Callable[[], None] = lambda: None

    def to_fetch_from(self, queues: list[str]) -> list[str]:
        self.on_fetch()
        return self.stock.open_among(queues)

    def start(self) -> None:
        """Called on each connection to the broker, before the event loop takes the pool up."""
        self._settler.start()
        pool = getattr(self._worker.pool, "_pool", None)
        if not isinstance(pool, AsynPool):
            return
        self.readings = self.readings or time_limits.install(pool, self._worker.hub)
        # Celery stops watching a process that seems to exit. If that one is still in the pool at a
        # reconnect, the None that it left behind ends the worker.
        for process in pool._pool:
            if getattr(process, "_sentinel_poll", 0) is None:
                del process._sentinel_poll

    @property
    def has_time_limit(self) -> bool:
        return bool(self._worker.time_limit or self._worker.soft_time_limit)

    @staticmethod
    def is_busy() -> bool:
        return bool(worker_state.active_requests)

    def held(self) -> list[Delivery]:
        return [request.delivery for request in self._requests()] + self._settler.held()

    def holdings(self) -> list[Holding]:
        return [request.holding for request in self._requests()]

    def rate_limited(self) -> list[Delivery]:
        buckets = filter(None, self._worker.consumer.task_buckets.copy().values())
        requests = [request for bucket in buckets for request, _ in bucket.contents.copy()]
        return [request.delivery for request in requests if getattr(request, "delivery", None)]

    def kill(self, delivery: Delivery, *, stopping: bool = False) -> None:
        if not isinstance(self._worker.pool, Prefork):  # no other pool can stop a task
            return
        if stopping:  # the event loop has ended, and no process is given another job
            self._kill(delivery.token)
        else:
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
            elif isinstance(self._worker.pool, Prefork):
                self.handed_over.discard(request)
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
