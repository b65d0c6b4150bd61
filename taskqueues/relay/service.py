"""The relay's main loop."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Collection

from taskqueues.broker import Broker
from taskqueues.db.schema import check_schema
from taskqueues.errors import BrokerUnavailable, TaskQueuesError
from taskqueues.matching.routes import UNPLACED
from taskqueues.parts import Outbox
from taskqueues.relay.announce import Announcer
from taskqueues.relay.audit import Audit
from taskqueues.relay.deadlines import review
from taskqueues.relay.listen import Listener
from taskqueues.relay.publish import publish
from taskqueues.relay.reaper import reap_until
from taskqueues.store import lanes, presence
from taskqueues.store.add import PRIORITIES

logger = logging.getLogger(__name__)

_BROKER_TIMEOUT = 3
_TROUBLE_PAUSE = 0.3
_FIRST_REFILL_PAUSE = 0.01
_LONGEST_BUSY_PAUSE = 0.1
# With very many lanes, full passes are spaced out to leave most of the time for woken queues.
_FULL_PASS_SHARE = 0.2


class Relay:
    """A full pass looks at every lane. Between two, a queue is looked at when there is a reason:
    a producer's notification, a job falling due, or a window that workers are emptying.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._broker = Broker(outbox.app, _BROKER_TIMEOUT)
        self._audit = Audit(outbox, self._broker)
        self._announcer = Announcer(self._broker)
        self._listener = Listener(outbox.settings)
        self._stopping = threading.Event()
        self._look_at: dict[str, float] = {}
        self._refill_pauses: dict[str, float] = {}
        self._next_full_pass = self._next_audit = self._next_report = 0.0
        self._trouble: TaskQueuesError | None = None

    def run(self) -> None:
        """Relay until `stop`. Only a server that is missing at the start is an error."""
        check_schema(self._outbox.db)
        self._broker.ping()
        reaper = threading.Thread(
            target=reap_until, args=(self._outbox, self._stopping), name="reaper", daemon=True
        )
        reaper.start()
        presence.report(self._outbox, presence.RELAY)
        logger.info("Relay ready")
        try:
            while not self._stopping.is_set():
                self._turn()
        finally:
            self._stopping.set()
            reaper.join(_BROKER_TIMEOUT)
            presence.leave(self._outbox, presence.RELAY)
            self._listener.close()
            self._broker.close()

    def stop(self) -> None:
        if not self._stopping.is_set():
            self._listener.interrupt()
            self._stopping.set()

    def _turn(self) -> None:
        soonest = min(
            self._next_full_pass, self._next_audit, self._announcer.due_at, *self._look_at.values()
        )
        woken = self._listener.wait(soonest - time.monotonic())
        self._look_soon(woken)
        try:
            self._work(woken)
        except TaskQueuesError as error:
            if type(error) is not type(self._trouble):
                logger.warning("Waiting: %s", error)
            self._trouble = error
        except Exception:
            logger.exception("The relay's pass failed")
        else:
            if self._trouble:
                logger.info("Relaying again")
            self._trouble = None
            return
        self._next_full_pass = 0
        self._stopping.wait(_TROUBLE_PAUSE)

    def _work(self, woken: Collection[str]) -> None:
        settings = self._outbox.settings
        began = time.monotonic()
        if began >= self._next_report:
            presence.report(self._outbox, presence.RELAY)
            self._next_report = began + settings.presence_seconds
        full = began >= self._next_full_pass
        if full or self._look_at.get(UNPLACED, float("inf")) <= began:
            self._look_at.pop(UNPLACED, None)
            gained, more = review(self._outbox)
            self._look_soon(gained | {UNPLACED} if more else gained)
        if isinstance(self._trouble, BrokerUnavailable):  # or rows would be taken and put back
            self._broker.ping()
        if began >= self._next_audit:
            self._look_soon(self._audit.run())
            self._next_audit = time.monotonic() + settings.broker_audit_seconds

        now = time.monotonic()
        ripe = [queue for queue, at in self._look_at.items() if at <= now and queue != UNPLACED]
        for queue in ripe:
            del self._look_at[queue]
        if full:
            found = lanes.pending_lanes(self._outbox.db)
            for queue in self._refill_pauses.keys() - {lane.queue for lane in found}:
                del self._refill_pauses[queue]
            self._pass(found)
            spent = time.monotonic() - now
            self._next_full_pass = now + max(settings.relay_poll_seconds, spent / _FULL_PASS_SHARE)
        elif len(ripe) == 1 and ripe[0] in woken:
            # Trying every priority starts the job sooner than asking which lanes there are.
            self._pass([lanes.Lane(ripe[0], priority, 0) for priority in PRIORITIES])
            self._look_soon(ripe, _FIRST_REFILL_PAUSE)  # to learn of jobs that are not due yet
        elif ripe:
            self._pass(lanes.pending_lanes(self._outbox.db, ripe))
        self._announcer.send_if_due()

    def _pass(self, found: list[lanes.Lane]) -> None:
        poll = self._outbox.settings.relay_poll_seconds
        for lane in found:
            if 0 < lane.wait < poll:
                self._look_soon([lane.queue], lane.wait)
        due = [lane for lane in found if lane.wait <= 0 and lane.queue != UNPLACED]
        served = self._outbox.router.served({lane.queue for lane in due})
        due = [lane for lane in due if lane.queue in served]
        if not due:
            return
        random.shuffle(due)  # one batch may not reach them all
        jobs = lanes.take(self._outbox.db, due, self._outbox.settings.broker_window)
        if jobs:
            publish(self._outbox, self._broker, jobs)

        taken = Counter(job.queue for job in jobs)
        self._announcer.note(filter(self._outbox.router.owns, taken))
        batch_full = (
            len(jobs) == lanes.TAKE_ROWS or sum(len(job.body) for job in jobs) >= lanes.TAKE_BYTES
        )
        for queue in served:
            if batch_full or taken[queue] >= lanes.share(due):
                self._look_soon([queue])
            elif (pause := self._refill_pause(queue, taken[queue])) < poll:
                self._look_soon([queue], pause)

    def _refill_pause(self, queue: str, taken: int) -> float:
        """Top a window up when about a quarter has gone, and ever more rarely if nothing goes."""
        settings = self._outbox.settings
        pause = self._refill_pauses.get(queue, _FIRST_REFILL_PAUSE)
        if not taken:
            pause = min(2 * pause, settings.relay_poll_seconds)
        else:
            ideal = pause * settings.broker_window / 4 / taken
            pause = max(min(ideal, 2 * pause, _LONGEST_BUSY_PAUSE), _FIRST_REFILL_PAUSE)
        self._refill_pauses[queue] = pause
        return pause

    def _look_soon(self, queues: Collection[str], seconds: float = 0) -> None:
        at = time.monotonic() + seconds
        for queue in queues:
            self._look_at[queue] = min(at, self._look_at.get(queue, at))
