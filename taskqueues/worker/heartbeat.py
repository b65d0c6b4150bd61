"""The thread that keeps a worker's leases.

It lives in the main process, where a task that holds the GIL of its pool process cannot starve it,
and outside the event loop, which stops while the broker is away or a solo pool runs a task.
"""

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Container
from functools import partial
from typing import Any
from weakref import WeakSet

from celery.concurrency.prefork import TaskPool as Prefork
from celery.worker import state as worker_state

from taskqueues.errors import DatabaseUnavailable
from taskqueues.parts import Outbox
from taskqueues.store.leases import renew

logger = logging.getLogger(__name__)

_BEATS_PER_LEASE = 3
_RETRY_PAUSE = 0.3
# A run that is about to claim, or has just settled, holds no lease either.
_BENEFIT_OF_DOUBT = 1.0


class Keeper:
    def __init__(self, outbox: Outbox, worker: Any) -> None:
        self._outbox = outbox
        self._worker = worker
        self._chores: deque[Callable[[], None]] = deque()
        self._nudged = threading.Event()
        self._next_beat = 0.0
        self._leaseless_since: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name="taskqueues-keeper", daemon=True)
        # The routed queues whose jobs this worker may claim. A bot keeps it up to date.
        self.matched_queues: Container[str] = ()
        # Requests that the pool has been given, but has not yet been heard to accept. Celery
        # forgets these when it loses the broker, though they may be running.
        self.handed_over: WeakSet[Any] = WeakSet()

    def start(self) -> None:
        """It is never stopped: a warm shutdown waits for running jobs, which need their leases."""
        if self._thread.ident is None:
            self._thread.start()

    def later(self, chore: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Call `chore(outbox, ...)` off the event loop, as soon as PostgreSQL answers."""
        self._chores.append(partial(chore, self._outbox, *args, **kwargs))
        self._nudged.set()

    def check_lease(self, job_id: str) -> None:
        """A job has been terminated. This runs in the event loop."""
        for request in self._held_requests():
            if job_id not in request.delivery.ids:
                continue
            # A batch's token holds while any of its jobs does. The others come again singly.
            if request.delivery.is_batch and isinstance(self._worker.pool, Prefork):
                self._kill(request)
            self._next_beat = 0
            self._nudged.set()

    def finish_chores(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._chores and time.monotonic() < deadline:
            time.sleep(0.02)

    def _run(self) -> None:
        while True:
            self._nudged.clear()
            try:
                self._beat_if_due()
                while self._chores:
                    self._do_chore()
                    self._beat_if_due()
            except DatabaseUnavailable:
                time.sleep(_RETRY_PAUSE)
            except Exception:
                logger.exception("Could not renew this worker's leases")
                time.sleep(_RETRY_PAUSE)
            else:
                self._nudged.wait(self._next_beat - time.monotonic())

    def _do_chore(self) -> None:
        try:
            self._chores[0]()
        except DatabaseUnavailable:
            raise
        except Exception:
            logger.exception("Could not record a job's end; the relay will take it back")
        self._chores.popleft()

    def _beat_if_due(self) -> None:
        began = time.monotonic()
        if began < self._next_beat:
            return
        lease = self._outbox.settings.lease_seconds
        requests = {request.delivery.token: request for request in self._held_requests()}
        jobs = [
            (each, token) for token, request in requests.items() for each in request.delivery.ids
        ]
        holding = renew(self._outbox.db, jobs, lease) if jobs else set()
        self._next_beat = began + lease / _BEATS_PER_LEASE

        if isinstance(self._worker.pool, Prefork):  # no other pool can stop a task
            self._leaseless_since = {
                token: self._leaseless_since.get(token, time.monotonic())
                for token, request in requests.items()
                if token not in holding and request.worker_pid
            }
            for token, since in self._leaseless_since.items():
                if began - since >= _BENEFIT_OF_DOUBT:
                    self._worker.consumer.call_soon(self._kill, requests[token])
                else:
                    self._next_beat = min(self._next_beat, since + _BENEFIT_OF_DOUBT)

    def _kill(self, request: Any) -> None:
        # In the event loop, so the process cannot be given another job between check and signal.
        if request in worker_state.active_requests:
            logger.warning("Job %r is no longer this worker's; stopping it", request.id)
            self._worker.pool.terminate_job(request.worker_pid, signal.SIGKILL)

    def _held_requests(self) -> list[Any]:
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
