"""Keeping Redis supplied with the messages of due jobs."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterable

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker
from taskqueues.db.engine import Database
from taskqueues.matching.routes import is_routed
from taskqueues.model.records import NO_QUEUE_YET
from taskqueues.relay.admission import Admission
from taskqueues.relay.agenda import Agenda
from taskqueues.relay.announce import Announcer
from taskqueues.relay.bookmarks import Bookmarks
from taskqueues.relay.dealer import Dealer
from taskqueues.relay.messages import publish
from taskqueues.relay.windows import Windows
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import TAKE_BYTES, TAKE_ROWS, PendingLane, Room

_LONGEST_WAIT = 0.5
_LEAST_SHARE = 10
# With very many lanes, full passes are spaced out to leave most of the time for woken queues.
_FULL_PASS_SHARE = 0.1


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
        on_publish: Callable[[set[str]], None],
    ) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker
        self._admission = admission
        self._agenda = agenda
        self._on_slices_due = on_slices_due
        self._announcer = Announcer(broker)
        self._windows = Windows(settings)
        self._bookmarks = Bookmarks(db)
        self._dealer = Dealer(db, self._look_soon)
        self._on_publish = on_publish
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
        self._look(self._agenda.wait(soonest))
        self._announcer.send_if_due()
        self._last_turn_failed = False
        return 0

    def _look(self, ripe: list[str]) -> None:
        began = time.monotonic()
        if began >= self._next_full_pass:
            self._windows.forget_idle()
            self._pass(None)
            rest = (time.monotonic() - began) / _FULL_PASS_SHARE
            self._next_full_pass = began + max(self._settings.relay_poll_seconds, rest)
        elif queues := self._dealer.with_rivals(ripe):
            self._pass(queues)

    def _look_soon(self, queues: Iterable[str], seconds: float) -> None:
        if seconds < self._settings.relay_poll_seconds:  # else a full pass comes first
            self._agenda.look_at(queues, seconds)

    def _pass(self, only: set[str] | None) -> None:
        found = self._dealer.look(self._bookmarks.pending_lanes(only), only)
        queues = {lane.queue for lane in found}
        if NO_QUEUE_YET in queues:
            self._on_slices_due()
        served = self._admission.served(queues - {NO_QUEUE_YET})
        due = [lane for lane in found if lane.queue in served]
        rooms = [room for room in map(self._windows.room_in, self._as_in_redis(due)) if room.jobs]
        more = self._fill(rooms) if rooms else False
        for lane in due:
            pause = 0 if more else self._windows.pause_for(lane.queue, lane.priority)
            self._look_soon([lane.queue], pause)

    def _as_in_redis(self, due: list[PendingLane]) -> list[PendingLane]:
        """Leave out the messages that workers have fetched and not yet claimed.

        A busy worker that has prefetched a whole window must not keep an idle one from work.
        """
        if not (filled := [lane for lane in due if lane.messages]):
            return due
        with self._broker.link() as link:
            lengths = lists.lane_lengths(link, [each.lane for each in filled])
        return [lane for lane in due if not lane.messages] + [
            lane._replace(messages=length, bytes=lane.bytes * length // lane.messages)
            if length < lane.messages
            else lane
            for lane, length in zip(filled, lengths, strict=True)
        ]

    def _fill(self, rooms: list[Room]) -> bool:
        """Publish a fair share of what fits. Say whether there may be room and jobs left."""
        random.shuffle(rooms)  # one statement may not reach them all
        share = max(TAKE_ROWS // len(rooms), _LEAST_SHARE)
        jobs, more = self._dealer.take(
            [room._replace(jobs=min(room.jobs, share)) for room in rooms]
        )
        if not jobs:
            return more
        queues = {job.queue for job in jobs}
        self._on_publish(queues)
        for lane, messages in publish(self._db, self._settings, self._broker, jobs).items():
            self._windows.note_published(*lane, messages)
        self._announcer.note(filter(is_routed, queues))
        most_of_a_lane = max(Counter((job.queue, job.priority) for job in jobs).values())
        size = sum(len(job.envelope) + len(job.body) for job in jobs)
        return more or most_of_a_lane == share or len(jobs) == TAKE_ROWS or size >= TAKE_BYTES
