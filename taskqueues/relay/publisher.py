"""Keeping Redis supplied with the messages of due jobs."""

import random
import time
from collections import Counter
from collections.abc import Callable

from taskqueues.broker import Broker
from taskqueues.db.engine import Database
from taskqueues.matching.routes import is_routed
from taskqueues.relay.admission import Admission
from taskqueues.relay.agenda import Agenda
from taskqueues.relay.announce import Announcer
from taskqueues.relay.publish import publish
from taskqueues.settings import Settings
from taskqueues.store import lanes
from taskqueues.store.lanes import Lane
from taskqueues.store.records import NO_QUEUE_YET, PRIORITIES

_FIRST_REFILL_PAUSE = 0.01
_LONGEST_BUSY_PAUSE = 0.1
_LONGEST_WAIT = 0.5
# With very many lanes, full passes are spaced out to leave most of the time for woken queues.
_FULL_PASS_SHARE = 0.2


class Publisher:
    """A full pass looks at every lane. Between two, a queue is looked at when there is a reason:
    a producer's notification, a job falling due, or a window that workers are emptying.
    """

    def __init__(
        self,
        db: Database,
        settings: Settings,
        broker: Broker,
        admission: Admission,
        agenda: Agenda,
        on_slices_due: Callable[[], None],
    ) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker
        self._admission = admission
        self._agenda = agenda
        self._on_slices_due = on_slices_due
        self._announcer = Announcer(broker)
        self._refill_pauses: dict[str, float] = {}
        self._next_full_pass = 0.0
        self._last_turn_failed = False

    def turn(self) -> float:
        if self._last_turn_failed:
            self._next_full_pass = 0
            self._broker.ping()  # while Redis is away, rows would be taken only to be put back
        self._last_turn_failed = True
        soonest = min(
            self._next_full_pass, self._announcer.due_at, time.monotonic() + _LONGEST_WAIT
        )
        self._look(*self._agenda.wait(soonest))
        self._announcer.send_if_due()
        self._last_turn_failed = False
        return 0

    def _look(self, ripe: list[str], woken: set[str]) -> None:
        began = time.monotonic()
        if began >= self._next_full_pass:
            found = lanes.pending_lanes(self._db)
            for queue in self._refill_pauses.keys() - {lane.queue for lane in found}:
                del self._refill_pauses[queue]
            self._pass(found)
            rest = (time.monotonic() - began) / _FULL_PASS_SHARE
            self._next_full_pass = began + max(self._settings.relay_poll_seconds, rest)
        elif len(ripe) == 1 and ripe[0] in woken:
            # Trying every priority starts the job sooner than asking which lanes there are.
            self._pass([Lane(ripe[0], priority) for priority in PRIORITIES])
            self._agenda.look_at(ripe, _FIRST_REFILL_PAUSE)  # to learn of jobs not yet due
        elif ripe:
            self._pass(lanes.pending_lanes(self._db, ripe))

    def _pass(self, found: list[Lane]) -> None:
        poll = self._settings.relay_poll_seconds
        for lane in found:
            if 0 < lane.wait < poll:
                self._agenda.look_at([lane.queue], lane.wait)
        queues = {lane.queue for lane in found if lane.wait <= 0}
        if NO_QUEUE_YET in queues:
            self._on_slices_due()
        served = self._admission.served(queues - {NO_QUEUE_YET})
        due = [lane for lane in found if lane.wait <= 0 and lane.queue in served]
        if not due:
            return
        random.shuffle(due)  # one statement may not reach them all
        jobs = lanes.take(self._db, due, self._settings.broker_window)
        if jobs:
            publish(self._db, self._settings, self._broker, jobs)

        taken = Counter(job.queue for job in jobs)
        self._announcer.note(filter(is_routed, taken))
        full = (
            len(jobs) == lanes.TAKE_ROWS or sum(len(job.body) for job in jobs) >= lanes.TAKE_BYTES
        )
        for queue in served:
            if full or taken[queue] >= lanes.share(due):
                self._agenda.look_at([queue])
            elif (pause := self._refill_pause(queue, taken[queue])) < poll:
                self._agenda.look_at([queue], pause)

    def _refill_pause(self, queue: str, taken: int) -> float:
        """Top a window up when about a quarter has gone, and ever more rarely if nothing goes."""
        pause = self._refill_pauses.get(queue, _FIRST_REFILL_PAUSE)
        if not taken:
            pause = min(2 * pause, self._settings.relay_poll_seconds)
        else:
            ideal = pause * self._settings.broker_window / 4 / taken
            pause = max(min(ideal, 2 * pause, _LONGEST_BUSY_PAUSE), _FIRST_REFILL_PAUSE)
        self._refill_pauses[queue] = pause
        return pause
