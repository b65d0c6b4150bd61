"""Finding the queued jobs whose messages the broker has lost.

A Redis list is first in, first out. So a job that was published before the oldest message in its
list is no longer in there, while one that merely waits in a long queue never looks that way. If the
job is still unclaimed one audit later, it is made pending again.

Its message may only be sitting with a busy worker. Therefore the job keeps its generation,
whichever copy comes first claims it, and copies grow rarer each time. A wiped broker overrides that
back-off; a key that has gone from Redis gives the wipe away.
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
from taskqueues.store.dispatch.lanes import put_back_lost, queued_lanes

logger = logging.getLogger(__name__)

# Two relays can push in another order than they took their rows.
_SLACK = 1.0
# How far to look past plain Celery messages, and what to assume if that is not far enough.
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
        with self._broker.link() as link:
            oldest = _oldest_messages(link, lanes, now)
        self._cutoffs = {lane: at - _SLACK for lane, at in zip(lanes, oldest, strict=True)}
        return self._pause


def _published_at(message: bytes | str) -> float | None:
    stamp = stamp_of(message)
    return stamp.queued_at if stamp else None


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
