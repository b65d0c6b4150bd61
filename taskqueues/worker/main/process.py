"""The library's state in a worker's main process, and the threads that it runs there.

The heartbeat renews leases, the supervisor enforces time limits and stops runs, `Health` reports
when the worker is stuck, and `BackgroundCalls` makes the calls to PostgreSQL and Redis that the
event loop must not wait for.
"""

import atexit
import logging
import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery import Task, signals
from celery.concurrency.prefork import TaskPool as Prefork
from celery.concurrency.solo import TaskPool as Solo
from celery.worker import WorkController
from celery.worker import state as worker_state

from taskqueues.background import Loop
from taskqueues.celery_hooks.patches import prefork
from taskqueues.celery_hooks.patches.process_pool import ProcessPool
from taskqueues.db.outage import retry_during_outage
from taskqueues.model.attempts import Delivery, Ending, succeeded_or_failed
from taskqueues.model.batching import batching_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.resources import Inventory
from taskqueues.producer.task_rules import is_async
from taskqueues.servers.interface import DirectServers, direct_servers_of, servers_of
from taskqueues.worker import events
from taskqueues.worker.bot.failures import FailureTracker
from taskqueues.worker.bot.poller import Poller
from taskqueues.worker.bot.resources import FreeResources, Holding
from taskqueues.worker.logs.jobs import Logs
from taskqueues.worker.main.health import Health
from taskqueues.worker.main.heartbeat import Heartbeat
from taskqueues.worker.main.stand_in import StandIn
from taskqueues.worker.main.supervisor import Assignment, Cause, Supervisor
from taskqueues.worker.pool.turn import Report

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
        self.on_free_place: Callable[[], None] = self._wake_event_loop
        self.has_processes = issubclass(worker.pool_cls, Prefork)
        self.shares_loop: bool = getattr(worker.pool_cls, "shares_loop", False)
        self.background_calls = BackgroundCalls()
        self._events: SimpleQueue[list[Decoded]] = SimpleQueue()
        self._event_sender = Loop("sending events", self._send_events)
        # A greenlet that does not yield would keep the supervisor from cutting its set.
        self.takes_sets = not (self.is_remote or worker.pool_cls.is_green)
        # One entry for each give-back that has not been made yet.
        self.giving_back: list[None] = []
        # The names of the tasks that have a `Request` class of their own.
        self.customised: set[str] = set()
        self.supervisor = Supervisor(
            self.fetch_anew,
            self.servers.settings,
            has_processes=self.has_processes,
            shares_loop=self.shares_loop,
        )
        is_green = worker.pool_cls.is_green
        self.health = Health(self, is_green=is_green)
        self.stand_in = (
            None
            if self.has_processes
            else StandIn(self.servers, self.health.file, is_green=is_green)
        )
        self.heartbeat = self.supervisor.leases = Heartbeat(
            self.servers.with_own_connections() if is_green else self.servers,
            self.supervisor.assignments,
            self._postponed,
            self.supervisor.ask_to_stop if not is_green else _ask_without_waking,
            self.stand_in,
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
        # By task: how many failures in a row have a prefork process replaced.
        self.patience: dict[str, int] = {}
        self._has_started = False

    @property
    def processes(self) -> ProcessPool | None:
        """The prefork pool's processes, once it has been started."""
        found = getattr(self.worker.pool, "_pool", None)
        return found if isinstance(found, ProcessPool) else None

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        prefork.stop_pool_after_the_loop(self.worker)
        self.background_calls.loop.start()
        self.heartbeat.loop.start()
        self.supervisor.loop.start()
        if self.processes:
            self.resources.sets_with_processes = self.processes.sets_with_processes
        atexit.register(self._finish)

    def note_shutdown(self, how: str, **_: object) -> None:
        """Celery calls this in its signal handler."""
        self.heartbeat.note_shutdown()
        if how == "Cold":
            self.supervisor.is_stopping_all = True
            self.supervisor.loop.wake()

    def record(self, delivery: Delivery, endings: list[Ending]) -> None:
        """Settle jobs in the background, for cases in which no pool process will settle them."""
        if endings:
            self.background_calls.add(partial(self.servers.settle, delivery, endings))
            if self.failure_tracker:
                self.background_calls.add(
                    partial(self.failure_tracker.note, delivery, succeeded_or_failed(endings))
                )

    def give_back(self, delivery: Delivery, ids: Sequence[str]) -> None:
        """Return jobs that have not begun to their queue, in the background."""

        def done() -> None:
            self.giving_back.pop()
            self.in_event_loop(lambda: None)

        if ids:
            self.giving_back.append(None)
            self.background_calls.add(partial(self.direct_servers.give_back, delivery, ids))
            self.background_calls.add(done)

    def send_events(self, found: list[Decoded]) -> None:
        """Send them from a thread that never waits for PostgreSQL, or later ones could pass."""
        self._events.put(found)
        self._event_sender.start()

    def _send_events(self) -> float:
        found = self._events.get()
        while not self._events.empty():
            found += self._events.get()
        events.send(self.direct_servers, self.worker.hostname, found)
        return 0

    def count(self, first: Delivery, report: Report, counted: str | None) -> None:
        """Count the jobs that have run. Celery has counted a turn as one task, named `counted`."""
        if report.jobs and counted:
            worker_state.total_count[counted] -= 1
            worker_state.all_total_count[0] -= 1
        self.patience.update(report.patience)
        worker_state.total_count.update(report.jobs)
        worker_state.all_total_count[0] += report.jobs.total()
        if self.failure_tracker:
            for succeeded in [True] * int(report.any_succeeded) + [False] * report.failures:
                self.failure_tracker.note(first._replace(bot=self.bot_id), succeeded)

    def needs_request(self, task: Task) -> bool:
        """Say whether the user's code expects a `Request` for each of the task's jobs."""
        is_watched = task.name in self.customised or signals.task_received.receivers
        return bool(is_watched and not batching_of(task))

    def runs_on_loop(self, task: Task) -> bool:
        """Say whether the task's jobs run on the asyncio pool's shared loop."""
        return self.shares_loop and is_async(task) and not batching_of(task)

    def in_event_loop(self, call: Callable[[], object]) -> None:
        """Have the event loop make this call. gevent has none, so there it is made at once."""
        self.worker.consumer.call_soon(call)

    @property
    def sends_events(self) -> bool:
        dispatcher = self.worker.consumer.event_dispatcher
        is_on = dispatcher and dispatcher.enabled and not self.is_remote
        return bool(is_on and "task" in (dispatcher.groups or ["task"]))

    @property
    def bot_id(self) -> str | None:
        return self.failure_tracker.bot_id if self.failure_tracker else None

    @property
    def direct_servers(self) -> DirectServers:
        """The calls that need a direct connection to the servers. A remote worker has none."""
        return direct_servers_of(self.worker.app)

    @property
    def matched_queues(self) -> Container[str]:
        """The queues with dimensions whose jobs this worker may claim."""
        return self.poller.matched if self.poller else ()

    @property
    def without_request(self) -> list[Assignment]:
        """The jobs that the asyncio pool has taken by itself, which Celery does not know of."""
        return list(self.worker.pool.feeder.running.copy()) if self.shares_loop else []

    def holdings(self) -> list[Holding]:
        """Return the resources in use, by requests that wait for the pool and by those in it."""
        while True:
            try:
                requests = list(worker_state.reserved_requests)
            except RuntimeError:  # the event loop has changed the set meanwhile
                continue
            holders = [*requests, *self.supervisor.assignments()]
            return [each.holding for each in holders if hasattr(each, "holding")]

    def _postponed(self) -> list[Delivery]:
        """Return the deliveries that wait for Celery's own `rate_limit`, or for a new process."""
        buckets = filter(None, self.worker.consumer.task_buckets.copy().values())
        requests = [request for bucket in buckets for request, _ in bucket.contents.copy()]
        found = [request.delivery for request in requests if getattr(request, "delivery", None)]
        # If no process is going to start, let the relay send the jobs to another worker. A remote
        # job that waits for one is claimed, and so is renewed like any other.
        if self.processes and not (self.is_remote or self.processes.why_none_can_start()):
            found += [x.delivery for x in self.supervisor.assignments() if x.waits_for_process]
        return found

    def fetch_anew(self) -> None:
        """Interrupt a bot's blocking fetch, so that the next one can name other queues.

        A fetch names only the queues whose jobs fitted when it began, and more may fit now.
        """
        if self.poller:
            self.background_calls.add(
                partial(self.direct_servers.wake, self.poller.subscriptions.wake_queue)
            )

    def _wake_event_loop(self) -> None:
        """Make it fetch again. Only the threads pool frees a place from outside the loop."""
        if not self.has_processes:
            self.in_event_loop(lambda: None)

    def _finish(self) -> None:
        self.supervisor.release_stopped()
        self.background_calls.finish(_EXIT_SECONDS)
        self.logs.finish(_EXIT_SECONDS)
        if self.poller:
            self.poller.finish()


def _ask_without_waking(assignment: Assignment, cause: Cause) -> None:
    """Under gevent the supervisor is a greenlet, which the heartbeat's real thread cannot wake."""
    assignment.asked_for = assignment.asked_for or cause


def main_process_of(worker: WorkController) -> MainProcess:
    main: MainProcess = worker.taskqueues
    return main
