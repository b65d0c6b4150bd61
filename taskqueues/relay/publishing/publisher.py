"""The loop that keeps Redis supplied. It decides when to make a pass, and over which queues."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from taskqueues.broker import marks
from taskqueues.broker.connection import Broker
from taskqueues.db.engine import Database
from taskqueues.matching.routes import is_routed
from taskqueues.model.records import Taken
from taskqueues.relay.publishing.announcer import Announcer
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.relay.publishing.dispatcher import Dispatcher
from taskqueues.relay.publishing.served import ServedQueues
from taskqueues.settings import Settings
from taskqueues.store.flow_control import rules

_LONGEST_WAIT = 0.5
# Full passes may take at most this fraction of the time. With very many lanes, that leaves most of
# it for the queues that have just been woken.
_FULL_PASS_SHARE = 0.1
_LEAD_KEY, _LEAD_SECONDS = "taskqueues:lead", 2.5


class Timetable:
    """When each queue needs its next pass. Any thread may add to it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._times: dict[str, float] = {}

    def look_at(self, queues: Iterable[str], in_seconds: float = 0) -> None:
        """Ask for a pass over these queues. Of two requests for a queue, the earlier time wins."""
        at = time.monotonic() + in_seconds
        with self._changed:
            for queue in queues:
                self._times[queue] = min(at, self._times.get(queue, at))
            self._changed.notify()

    def wait(self, until: float) -> list[str]:
        """Block until a queue is due or the monotonic time is `until`, and return the due queues.

        A call of `look_at` also ends the wait, so the list can be empty.
        """
        with self._changed:
            self._changed.wait(min([until, *self._times.values()]) - time.monotonic())
            now = time.monotonic()
            due = [queue for queue, at in self._times.items() if at <= now]
            for queue in due:
                del self._times[queue]
            return due


class Publisher:
    """Makes a full pass over every lane at intervals, and passes over single queues in between.

    One queue gets a pass when a producer notifies the relay, when one of its jobs falls due, or
    when workers are emptying its window.

    Usually all relays publish side by side. But the shares' turns are kept in one relay's memory.
    So once any task has a limit or a `fair_by`, the relays elect a leader through a key in Redis,
    and the others stand by. If two lead for a moment, only fairness suffers, since a worker checks
    the limits again when it claims a job.
    """

    def __init__(
        self,
        db: Database,
        settings: Settings,
        broker: Broker,
        served_queues: ServedQueues,
        timetable: Timetable,
        on_slices_due: Callable[[], None],
        on_publish: Callable[[Sequence[Taken]], None],
        on_gather: Callable[[], None],
    ) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker
        self._timetable = timetable
        self._on_publish = on_publish
        self._announcer = Announcer(broker)
        backlog = Backlog(db, settings, broker, served_queues, self._note_published, on_gather)
        self._dispatcher = Dispatcher(backlog, settings, self._look_soon, on_slices_due)
        self._name = secrets.token_hex(8)
        self._next_full_pass = self._next_election = 0.0
        self._is_leader = self._last_round_failed = False

    def run_once(self) -> float:
        """Wait until a pass is due, and make it. Return the seconds to sleep afterwards."""
        if self._last_round_failed:
            self._next_full_pass = 0
            # Fail early while Redis is down, or jobs would be marked as queued only to be put back.
            self._broker.ping()
        self._last_round_failed = True
        if time.monotonic() >= self._next_election:
            self._elect()
        if self._is_leader:
            soonest = min(self._next_full_pass, self._announcer.due_at, self._next_election)
            self._dispatch(self._timetable.wait(soonest))
        self._announcer.send_if_due()
        self._last_round_failed = False
        return 0 if self._is_leader else _LONGEST_WAIT

    def _elect(self) -> None:
        """Decide whether this relay publishes.

        A relay that cannot reach PostgreSQL raises before it renews its key, so another takes over.
        """
        was_leader, self._is_leader = self._is_leader, not rules.any_declared(self._db)
        if not self._is_leader:
            with self._broker.link() as link:
                self._is_leader = marks.take_or_keep(link, _LEAD_KEY, self._name, _LEAD_SECONDS)
        if not was_leader:
            self._next_full_pass = 0
            self._timetable.wait(0)  # drop the requests from its time on standby
        self._next_election = time.monotonic() + _LONGEST_WAIT

    def _dispatch(self, due: list[str]) -> None:
        began = time.monotonic()
        if began >= self._next_full_pass:
            self._dispatcher.dispatch(None)
            rest = (time.monotonic() - began) / _FULL_PASS_SHARE
            self._next_full_pass = began + max(self._settings.relay_poll_seconds, rest)
        else:
            self._dispatcher.dispatch(due)

    def _look_soon(self, queues: Iterable[str], seconds: float) -> None:
        if seconds < self._settings.relay_poll_seconds:  # otherwise a full pass comes sooner
            self._timetable.look_at(queues, seconds)

    def _note_published(self, jobs: Sequence[Taken]) -> None:
        self._announcer.note(filter(is_routed, {job.queue for job in jobs}))
        self._on_publish(jobs)
