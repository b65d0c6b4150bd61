"""The library's state in a worker's main process, and the three threads that it runs there.

The heartbeat renews leases, the supervisor enforces time limits and stops runs, and
`BackgroundCalls` makes the calls to PostgreSQL and Redis that the event loop must not wait for.
"""

import atexit
import logging
import time
from collections.abc import Callable, Container
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery.concurrency.prefork import TaskPool as Prefork
from celery.concurrency.solo import TaskPool as Solo
from celery.worker import WorkController
from celery.worker import state as worker_state

from taskqueues.background import Loop
from taskqueues.celery_hooks.patches import green, prefork
from taskqueues.db.outage import retry_during_outage
from taskqueues.model.attempts import Delivery, Ending, succeeded_or_failed
from taskqueues.model.resources import Inventory
from taskqueues.servers.interface import DirectServers, direct_servers_of, servers_of
from taskqueues.worker.bot.failures import FailureTracker
from taskqueues.worker.bot.poller import Poller
from taskqueues.worker.bot.resources import FreeResources, Holding
from taskqueues.worker.logs.jobs import Logs
from taskqueues.worker.main.heartbeat import Heartbeat
from taskqueues.worker.main.supervisor import Supervisor
from taskqueues.worker.pool.timings import TaskTimings

logger = logging.getLogger(__name__)


_EXIT_SECONDS = 3


class BackgroundCalls:
    """A queue of calls, which one thread makes in order."""

    def __init__(self) -> None:
        # A signal handler may add a call, and only `SimpleQueue` is safe to use there.
        self._waiting: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.loop = Loop("making a background call", self._call_next)

    def add(self, call: Callable[[], object]) -> None:
        """Queue a call. It is retried during a database outage, and any other error is logged."""
        self._waiting.put(call)

    def finish(self, seconds: float) -> None:
        """Wait up to `seconds` for the calls that have been added so far."""
        done: list[bool] = []
        self.add(partial(done.append, True))
        deadline = time.monotonic() + seconds
        while not done and self.loop.has_started and time.monotonic() < deadline:
            time.sleep(0.01)

    def _call_next(self) -> float:
        call = self._waiting.get()
        try:
            retry_during_outage(call)
        except Exception:
            logger.exception("A call to the servers failed, and is not tried again")
        return 0


class MainProcess:
    def __init__(self, worker: WorkController) -> None:
        self.worker = worker
        self.servers = servers_of(worker.app)
        self.is_remote = bool(self.servers.settings.gateway_url)
        # Called whenever a place in the pool comes free.
        self.on_free_place: Callable[[], None] = lambda: None
        self.has_processes = issubclass(worker.pool_cls, Prefork)
        self.can_stop_runs = self.has_processes or worker.pool_cls.is_green
        self.background_calls = BackgroundCalls()
        self.timings = TaskTimings(self._report_pack_size)
        self.supervisor = Supervisor(
            self.record,
            self.fetch_anew,
            self.servers.settings.stop_grace_seconds,
            has_processes=self.has_processes,
        )
        is_green = worker.pool_cls.is_green
        self.heartbeat = Heartbeat(
            self.servers.with_own_connections() if is_green else self.servers,
            self.supervisor.assignments,
            self._rate_limited,
            green.in_a_greenlet(self.supervisor.stop) if is_green else self.supervisor.stop,
            # A solo pool runs its task in the event loop, so it hears nothing until the task ends.
            hears_broadcasts=not (self.is_remote or issubclass(worker.pool_cls, Solo)),
            beside_gevent=is_green,
        )
        self.logs = Logs(self.servers, has_processes=self.has_processes, is_green=is_green)
        # The requests that have been handed to the pool, by token. Celery's own sets forget a
        # request when the broker is lost, even if it is still running.
        self.handed_over: dict[str, Any] = {}
        # The list in Redis from which the latest message came.
        self.last_source = ""
        # `BotStep` replaces these three if the worker is a bot.
        self.resources = FreeResources(Inventory(), None, self.holdings)
        self.poller: Poller | None = None
        self.failure_tracker: FailureTracker | None = None
        self._has_started = False

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        prefork.stop_pool_after_the_loop(self.worker)
        self.background_calls.loop.start()
        self.heartbeat.loop.start()
        Loop("supervising jobs", self.supervisor.look_at_all).start()
        atexit.register(self._finish)

    def note_shutdown(self, how: str, **_: object) -> None:
        """Celery calls this in its signal handler."""
        self.heartbeat.note_shutdown()
        if how == "Cold":
            self.supervisor.is_stopping_all = True

    def record(self, delivery: Delivery, endings: list[Ending]) -> None:
        """Settle jobs in the background, for cases in which no pool process will settle them."""
        if endings:
            self.background_calls.add(partial(self.servers.settle, delivery, endings))
            if self.failure_tracker:
                self.background_calls.add(
                    partial(self.failure_tracker.note, delivery, succeeded_or_failed(endings))
                )

    @property
    def direct_servers(self) -> DirectServers:
        """The calls that need a direct connection to the servers. A remote worker has none."""
        return direct_servers_of(self.worker.app)

    @property
    def matched_queues(self) -> Container[str]:
        """The queues with dimensions whose jobs this worker may claim."""
        return self.poller.matched if self.poller else ()

    def holdings(self) -> list[Holding]:
        """Return the resources in use, by requests that wait for the pool and by those in it."""
        while True:
            try:
                requests = list(worker_state.reserved_requests)
            except RuntimeError:  # the event loop has changed the set meanwhile
                continue
            holders = [*requests, *self.supervisor.assignments()]
            return [each.holding for each in holders if hasattr(each, "holding")]

    def _report_pack_size(self, task: str, queue: str, size: int) -> None:
        node = self.worker.hostname
        self.background_calls.add(
            partial(self.direct_servers.report_pack_size, task, queue, node, size)
        )

    def _rate_limited(self) -> list[Delivery]:
        """Return the deliveries that are waiting for Celery's own `rate_limit`."""
        buckets = filter(None, self.worker.consumer.task_buckets.copy().values())
        requests = [request for bucket in buckets for request, _ in bucket.contents.copy()]
        return [request.delivery for request in requests if getattr(request, "delivery", None)]

    def fetch_anew(self) -> None:
        """Interrupt a bot's blocking fetch, so that the next one can name other queues.

        A fetch names only the queues whose jobs fitted when it began, and more may fit now.
        """
        if self.poller:
            self.background_calls.add(
                partial(self.direct_servers.wake, self.poller.subscriptions.wake_queue)
            )

    def _finish(self) -> None:
        self.supervisor.release_stopped()
        self.background_calls.finish(_EXIT_SECONDS)
        self.logs.finish(_EXIT_SECONDS)
        if self.poller:
            self.poller.finish()


def main_process_of(worker: WorkController) -> MainProcess:
    main: MainProcess = worker.taskqueues
    return main
