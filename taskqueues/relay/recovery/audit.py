"""Finding the queued jobs whose messages Redis has lost, and publishing them again.

A Redis list is first in, first out. So if a queued job was published before the oldest message in
its list, its own message has left the list. A job that is only waiting in a long queue never meets
that test. Each audit records that time, the *cutoff*, for each list. If a job from before the
cutoff is still unclaimed at the next audit, it is made pending and published again.

The first message may not be lost, but held by a worker that is slow to claim it. So both copies
stay valid (the job keeps its generation), and whichever arrives first claims the job. The wait
before each further resend doubles, unless Redis has been wiped, which the relay detects by a marker
key that has gone missing.
"""

import logging
from collections.abc import Callable, Sequence

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker, RedisLink
from taskqueues.db import clock
from taskqueues.db.engine import Database
from taskqueues.model.messages.ticket import ticket_of
from taskqueues.model.records import Lane
from taskqueues.settings import Settings
from taskqueues.store.dispatch import detoured
from taskqueues.store.dispatch.lanes import queued_lanes
from taskqueues.store.dispatch.resends import put_back_lost

logger = logging.getLogger(__name__)

# Cutoffs are moved back by this many seconds, since two relays may mark jobs as queued in one order
# and push their messages in the other.
_SLACK = 1.0
# Plain Celery messages carry no publish time, so the audit pages past them. If it finds no job's
# message within these pages, it assumes that the oldest is `_BLIND_WAIT` seconds old.
_PAGE, _PAGES = 100, 10
_BLIND_WAIT = 600


class Audit:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        broker: Broker,
        on_resend: Callable[[set[str]], None],
        on_waiting: Callable[[set[str]], None],
    ) -> None:
        """`on_resend` gets the queues of the jobs that were made pending again.

        `on_waiting` gets the queues that have had a job in Redis for over `_SLACK` seconds.
        """
        self._db = db
        self._settings = settings
        self._pause = settings.broker_audit_seconds
        self._broker = broker
        self._on_resend = on_resend
        self._on_waiting = on_waiting
        self._cutoffs: dict[Lane, float] = {}

    def run_once(self) -> float:
        """Act on the last audit's cutoffs, and record new ones. Return the seconds to sleep."""
        now = clock.now(self._db).timestamp()
        with self._broker.link() as link:
            wiped_at = lists.last_wiped(link, now)
        cutoffs, self._cutoffs = self._cutoffs, {}
        if resent := put_back_lost(self._db, cutoffs, wiped_at, self._pause):
            logger.warning("%d queued jobs have no message in the broker; resending", len(resent))
            self._on_resend(set(resent))

        lanes = queued_lanes(self._db, _SLACK)
        self._on_waiting({lane.queue for lane in lanes})
        lanes += detoured.in_use(self._db)
        with self._broker.link() as link:
            self._cutoffs = _cutoffs_of(link, lanes, now)
        return self._pause


def _published_at(message: bytes | str) -> float | None:
    ticket = ticket_of(message)
    # A message that jumped the queue may be newer than those behind it, so its time is no cutoff.
    return ticket.queued_at if ticket and not ticket.was_inserted else None


def _cutoffs_of(link: RedisLink, lanes: Sequence[Lane], now: float) -> dict[Lane, float]:
    """Return each lane's cutoff: when its oldest message was published, or `now` if it is empty."""
    keys = [link.list_key(lane.queue, lane.priority) for lane in lanes]
    cutoffs = {}
    for lane, key, message in zip(lanes, keys, lists.oldest(link, keys), strict=True):
        found = now if message is None else _published_at(message)
        cutoffs[lane] = min(found or _look_further(link, key, now), now) - _SLACK
    return cutoffs


def _look_further(link: RedisLink, key: str, now: float) -> float:
    """Find the cutoff of a list whose first message has no usable time, by reading further in."""
    for page in range(_PAGES):
        messages = lists.page(link, key, page * _PAGE, _PAGE)
        if found := next(filter(None, map(_published_at, messages)), None):
            return found
        if len(messages) < _PAGE:
            return now
    return now - _BLIND_WAIT
