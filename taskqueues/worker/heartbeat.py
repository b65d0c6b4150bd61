"""The thread that renews a worker's leases, and talks to PostgreSQL for its event loop.

It lives in the main process, where a task that holds the GIL of its pool process cannot starve it,
and outside the event loop, which stops while the broker is away or a solo pool runs a task.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Protocol

from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.model.records import Result
from taskqueues.worker.direct import WorkerStore

logger = logging.getLogger(__name__)

_BEATS_PER_LEASE = 3
_RETRY_PAUSE = 0.3
# A run that has just settled holds no lease either.
_BENEFIT_OF_DOUBT = 1.0


class Pool(Protocol):
    """What the heartbeat needs of Celery's pool. `celery_hooks/pool.py` plays it."""

    def held(self) -> list[Delivery]:
        """Return the deliveries that the worker has, started or not."""

    def rate_limited(self) -> list[Delivery]:
        """Return the deliveries that wait for Celery's `rate_limit`."""

    def kill(self, delivery: Delivery, *, stopping: bool) -> None:
        """Stop its run, if it has one and this kind of pool can."""


class Heartbeat:
    def __init__(self, store: WorkerStore, pool: Pool, lease: float) -> None:
        self._store = store
        self._pool = pool
        self._interval = lease / _BEATS_PER_LEASE
        self._chores: deque[Callable[[], object]] = deque()
        # Not an Event, which a signal handler could find locked.
        self._nudges: SimpleQueue[None] = SimpleQueue()
        self._next_beat = 0.0
        self._beat_wanted = self.stopping = False
        self._leaseless_since: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name="taskqueues-heartbeat", daemon=True)

    def start(self) -> None:
        """It is never stopped: a warm shutdown waits for running jobs, which need their leases."""
        if self._thread.ident is None:
            self._thread.start()

    def later(self, chore: Callable[[], object]) -> None:
        """Call `chore` off the event loop, as soon as PostgreSQL answers."""
        self._chores.append(chore)
        self._nudges.put(None)

    def abandon(
        self, delivery: Delivery, outcome: Outcome, error: str, result: Result | None = None
    ) -> None:
        self.later(lambda: self._store.abandon(delivery, outcome, error, result))

    def beat_now(self) -> None:
        self._beat_wanted = True
        self._nudges.put(None)

    def note_shutdown(self) -> None:
        """Have the leases say so, in case the worker is killed before its jobs are done."""
        self.stopping = True
        self.beat_now()

    def finish_chores(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._chores and time.monotonic() < deadline:
            time.sleep(0.02)

    def _run(self) -> None:
        said = None
        while True:
            try:
                self._beat_if_due()
                while self._chores:
                    self._do_chore()
                    self._beat_if_due()
            except DatabaseUnavailable as error:
                if str(error) != said:
                    logger.warning("Leases cannot be renewed: %s", said := str(error))
                time.sleep(_RETRY_PAUSE)
            except Exception:
                logger.exception("Could not renew this worker's leases")
                time.sleep(_RETRY_PAUSE)
            else:
                said = None
                with suppress(Empty):
                    self._nudges.get(timeout=max(self._next_beat - time.monotonic(), 0))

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
        if began < self._next_beat and not self._beat_wanted:
            return
        self._beat_wanted, self._next_beat = False, 0
        held = self._pool.held()
        holding = self._store.renew(held, stopping=self.stopping) if held else set()
        if waiting := self._pool.rate_limited():
            self._store.hold(waiting)
        # A worker that is shutting down hears no broadcast, so only a beat finds a terminated job.
        self._next_beat = began + (min(self._interval, 1) if self.stopping else self._interval)

        leaseless = [delivery for delivery in held if delivery.token not in holding]
        self._leaseless_since = {
            each.token: self._leaseless_since.get(each.token, time.monotonic())
            for each in leaseless
        }
        for delivery in leaseless:
            due = self._leaseless_since[delivery.token] + _BENEFIT_OF_DOUBT
            if began >= due:
                self._pool.kill(delivery, stopping=self.stopping)
            else:
                self._next_beat = min(self._next_beat, due)
