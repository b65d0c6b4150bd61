"""Finding the queued jobs whose messages the broker has lost.

A Redis list is first in, first out. So if a queued job was published before the oldest message in
its list, its own message has left the list. A job that is only waiting in a long queue never meets
that test. If the job is still unclaimed at the next audit, it is made pending and published again.

The first message may not be lost, but held by a busy worker. So the job keeps its generation, and
whichever copy arrives first claims it. The wait before each further resend doubles, unless Redis
has been wiped, which the relay detects by a marker key that has gone missing.
"""

import logging
from collections.abc import Callable, Sequence

from taskqueues.broker import lists
from taskqueues.broker.connection import Broker, Link
from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.model.messages.stamp import stamp_of
from taskqueues.model.records import Lane
from taskqueues.settings import Settings
from taskqueues.store.dispatch import detours
from taskqueues.store.dispatch.lanes import put_back_lost, queued_lanes

logger = logging.getLogger(__name__)

# Seconds of tolerance: two relays can push their messages in another order than they took the rows.
_SLACK = 1.0
# Plain Celery messages carry no publish time, so the audit pages past them. If it finds no job's
# message within these pages, it assumes that the oldest is `_BLIND_WAIT` seconds old.
_PAGE, _PAGES = 100, 10
_BLIND_WAIT = 600


class Audit:
    def __init__(
        self,
        db: Sql,
        settings: Settings,
        broker: Broker,
        on_resend: Callable[[set[str]], None],
        on_waiting: Callable[[set[str]], None],
    ) -> None:
        self._db = db
        self._pause = settings.broker_audit_seconds
        self._broker = broker
        self._on_resend = on_resend
        self._on_waiting = on_waiting
        self._cutoffs: dict[Lane, float] = {}

    def turn(self) -> float:
        now = clock.now(self._db).timestamp()
        with self._broker.link() as link:
            wiped_at = lists.last_wiped(link, now)
        cutoffs, self._cutoffs = self._cutoffs, {}
        if cutoffs and (resent := put_back_lost(self._db, cutoffs, wiped_at, self._pause)):
            logger.warning("%d queued jobs have no message in the broker; resending", len(resent))
            self._on_resend(set(resent))

        lanes = queued_lanes(self._db, _SLACK)
        self._on_waiting({lane.queue for lane in lanes})
        lanes += detours.in_use(self._db)
        with self._broker.link() as link:
            oldest = _oldest_messages(link, lanes, now)
        self._cutoffs = {lane: at - _SLACK for lane, at in zip(lanes, oldest, strict=True)}
        return self._pause


def _published_at(message: bytes | str) -> float | None:
    stamp = stamp_of(message)
    # A message that was inserted ahead of others says nothing about those behind it.
    return stamp.queued_at if stamp and not stamp.was_inserted else None


def _oldest_messages(link: Link, lanes: Sequence[Lane], now: float) -> list[float]:
    """Return when each lane's oldest message was published, or `now` if it has none."""
    keys = [link.list_key(lane.queue, lane.priority) for lane in lanes]
    times = []
    for key, message in zip(keys, lists.oldest(link, keys), strict=True):
        found = now if message is None else _published_at(message)
        times.append(min(found or _look_further(link, key, now), now))
    return times


def _look_further(link: Link, key: str, now: float) -> float:
    for page in range(_PAGES):
        messages = lists.page(link, key, page * _PAGE, _PAGE)
        for message in messages:
            if found := _published_at(message):
                return found
        if len(messages) < _PAGE:
            return now
    return now - _BLIND_WAIT
