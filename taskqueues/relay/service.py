"""The relay process: it builds the relay's loops, and starts and stops them together.

Each loop has a thread of its own, so one that fails or is slow holds up no other.
"""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue

from celery import Celery

from taskqueues.background import Loop
from taskqueues.broker.broadcasts import announce_busy
from taskqueues.broker.connection import Broker, Hints
from taskqueues.db.engine import Database
from taskqueues.db.schema import check_schema
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.detours import DetourMaintainer
from taskqueues.matching.routes import is_routed
from taskqueues.model.records import Taken
from taskqueues.relay.expiry import Expirer
from taskqueues.relay.fairness.refiler import Refiler
from taskqueues.relay.listen import Listener
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.relay.publishing.batches import send_due_batches
from taskqueues.relay.publishing.publisher import Publisher, Timetable
from taskqueues.relay.publishing.served import ServedQueues
from taskqueues.relay.recovery.audit import Audit
from taskqueues.relay.recovery.dead_messages import DeadMessages
from taskqueues.relay.recovery.reaper import Reaper
from taskqueues.relay.waking import tell_of_stopped_jobs, wake_or_stop_some
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.functions import wakeups
from taskqueues.store.lifecycle.leases import TASK_STOPPING

logger = logging.getLogger(__name__)

_BROKER_TIMEOUT = 3
_STOP_SECONDS = 2
_TROUBLE_CHECK_SECONDS = 0.5
_STUCK_AFTER_SECONDS = 10


class Relay:
    def __init__(self, app: Celery, db: Database, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._broker = Broker(app, _BROKER_TIMEOUT)
        # Not an Event: `stop` runs in a signal handler, which could deadlock on an Event's lock.
        self._stop_requests: SimpleQueue[None] = SimpleQueue()
        self._reported: tuple[float, str | None] = float("-inf"), None

        timetable, served_queues = Timetable(), ServedQueues(db, settings, hints)
        expirer = Expirer(db, settings, Capacity(db, settings, hints), timetable.look_at)
        deciding = Loop(
            "expiring jobs",
            lambda: 0 if expirer.decide_some() else settings.relay_poll_seconds,
        )
        waking = Loop(
            "waking suspended jobs",
            lambda: 0 if wake_or_stop_some(db, settings) else settings.relay_poll_seconds,
        )
        telling = Loop("telling workers of stopped jobs", partial(tell_of_stopped_jobs, db, hints))
        dead = DeadMessages(db, settings, Broker(app, _BROKER_TIMEOUT))
        detouring = Loop(
            "announcing detours", DetourMaintainer(db, settings, self._broker).run_once
        )

        def on_publish(jobs: Sequence[Taken]) -> None:
            dead.watch({job.queue for job in jobs})
            if any(job.detour for job in jobs):
                detouring.wake()

        def publish_batch(jobs: Sequence[Taken]) -> None:
            for_batches.publish(jobs)
            if is_routed(jobs[0].queue):
                with self._broker.link() as link:
                    announce_busy(link, [jobs[0].queue])

        for_batches = Backlog(db, settings, self._broker, served_queues, on_publish)
        batching = Loop(
            "sending batches",
            partial(send_due_batches, db, publish_batch, settings.relay_poll_seconds),
        )
        publisher = Publisher(
            db,
            settings,
            self._broker,
            served_queues,
            timetable,
            deciding.wake,
            on_publish,
            batching.wake,
        )

        def on_waiting(queues: set[str]) -> None:
            # Called for its side effect: it renews the queues' registration, which must not expire
            # while they have messages.
            served_queues.served(queues)
            dead.watch(queues)

        audit = Audit(db, settings, Broker(app, _BROKER_TIMEOUT), timetable.look_at, on_waiting)
        self._essential = [
            Loop("publishing", publisher.run_once),
            batching,
            deciding,
            waking,
            detouring,
            Loop("the audit", audit.run_once),
            Loop("removing dead messages", dead.run_once),
            Loop("applying new rules", Refiler(db).run_once),
            Loop("taking back leases", Reaper(db, settings).run_once),
        ]

        def on_notify(queues: set[str]) -> None:
            if wakeups.WAKEUP_ADDED in queues:
                waking.wake()
            if TASK_STOPPING in queues:
                telling.wake()
            if others := queues - {wakeups.WAKEUP_ADDED, TASK_STOPPING}:
                timetable.look_at(others)

        # The relay can work without these loops, so their failures are not reported as trouble.
        listening = Loop("listening", Listener(db, settings, on_notify).run_once, longest_pause=30)
        self._loops = [*self._essential, listening, telling, Loop("reporting", self._report)]

    def run(self) -> None:
        """Run until `stop`. It raises only if PostgreSQL or Redis is unusable at the start."""
        check_schema(self._db)
        self._broker.ping()
        self._report()
        for loop in self._loops:
            loop.start()
        logger.info("Relay ready")
        self._stop_requests.get()

        # Do not wait long for a loop that is stuck on a server. Its thread ends with the process.
        deadline = time.monotonic() + _STOP_SECONDS
        for loop in self._loops:
            loop.ask_to_stop()
        for loop in self._loops:
            loop.wait_until_stopped(deadline)
        leaving = threading.Thread(
            target=presence.leave, args=(self._db, presence.RELAY), daemon=True
        )
        leaving.start()
        leaving.join(_STOP_SECONDS)

    def stop(self) -> None:
        """Make `run` return. This is safe to call in a signal handler."""
        self._stop_requests.put(None)

    def _report(self) -> float:
        """Record that this relay is alive, and which of its loops are failing or stuck."""
        every = self._settings.presence_seconds
        stuck_after = max(self._settings.lease_seconds, _STUCK_AFTER_SECONDS)
        troubles = (loop.trouble(stuck_after) for loop in self._essential)
        trouble = "; ".join(filter(None, troubles)) or None
        reported_at, reported = self._reported
        if trouble != reported or time.monotonic() - reported_at >= every:
            presence.report(self._db, presence.RELAY, every, trouble=trouble)
            self._reported = time.monotonic(), trouble
        return min(every, _TROUBLE_CHECK_SECONDS)
