"""Finding the queued jobs whose messages the broker has lost.

A Redis list is first in, first out. So a job that was published before the oldest message in its
list is no longer in there, while one that merely waits in a long queue never looks that way. If the
job is still unclaimed one audit later, it is made pending again.

Its message may only be sitting with a busy worker. Therefore the job keeps its ticket, whichever
copy comes first claims it, and copies grow rarer each time. A wiped broker overrides that
back-off; a key that has gone from Redis gives the wipe away.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.broker import Broker, Link
from taskqueues.db import clock
from taskqueues.db.engine import BY_INDEX
from taskqueues.parts import Outbox
from taskqueues.relay.publish import published_at
from taskqueues.store.lanes import Lane, queued_lanes

logger = logging.getLogger(__name__)

_EPOCH_KEY = "taskqueues:epoch"
# Two relays can push in another order than they took their rows.
_SLACK = 1.0
_MAX_BACKOFF = 60
# How far to look past plain Celery messages, and what to assume if that is not far enough.
_PAGE, _PAGES = 100, 10
_BLIND_WAIT = 600

_RESEND = text(f"""{BY_INDEX}
    UPDATE taskqueues.jobs SET state = 'pending', resends = resends + 1
    WHERE id = ANY(ARRAY(
        SELECT job.id FROM unnest(
            CAST(:queues AS text[]), CAST(:priorities AS smallint[]), CAST(:cutoffs AS float8[])
        ) AS lane (queue, priority, cutoff),
        LATERAL (
            SELECT id FROM taskqueues.jobs
            WHERE state = 'queued' AND queue = lane.queue AND priority = lane.priority
                AND queued_at < to_timestamp(lane.cutoff)
                AND (queued_at < to_timestamp(:epoch) OR queued_at < taskqueues.now()
                    - make_interval(secs => least(:pause * 2 ^ least(resends, 16), {_MAX_BACKOFF})))
            FOR UPDATE SKIP LOCKED) AS job))
    RETURNING queue
""")


class Audit:
    def __init__(self, outbox: Outbox, broker: Broker) -> None:
        self._outbox = outbox
        self._broker = broker
        self._cutoffs: list[tuple[Lane, float]] = []

    def run(self) -> set[str]:
        """Return the queues that have jobs to publish again."""
        db = self._outbox.db
        now = clock.now(db).timestamp()
        with self._broker.link() as link:
            link.redis.set(link.key(_EPOCH_KEY), now, nx=True)
            epoch = float(link.redis.get(link.key(_EPOCH_KEY)) or now)
        resent = self._resend(epoch)

        lanes = [lane for lane in queued_lanes(db) if lane.wait < -_SLACK]
        # A queue must outlive its messages, however long they wait.
        self._outbox.router.served({lane.queue for lane in lanes})
        with self._broker.link() as link:
            cutoffs = [oldest - _SLACK for oldest in _oldest_messages(link, lanes, now)]
        self._cutoffs = list(zip(lanes, cutoffs, strict=True))
        return resent

    def _resend(self, epoch: float) -> set[str]:
        found, self._cutoffs = self._cutoffs, []
        if not found:
            return set()
        rows = self._outbox.db.execute(
            _RESEND,
            queues=[lane.queue for lane, _ in found],
            priorities=[lane.priority for lane, _ in found],
            cutoffs=[cutoff for _, cutoff in found],
            epoch=epoch,
            pause=self._outbox.settings.broker_audit_seconds,
        )
        if rows:
            logger.warning("%d queued jobs have no message in the broker; resending", len(rows))
        return {row.queue for row in rows}


def _oldest_messages(link: Link, lanes: Sequence[Lane], now: float) -> list[float]:
    """Return when each lane's oldest message was published, or `now` if it has none."""
    keys = [link.list_key(lane.queue, lane.priority) for lane in lanes]
    oldest = []
    for start in range(0, len(keys), _PAGE):
        with link.redis.pipeline(transaction=False) as pipeline:
            for key in keys[start : start + _PAGE]:
                pipeline.lindex(key, -1)
            for key, message in zip(keys[start:], pipeline.execute(), strict=False):
                found = now if message is None else published_at(message)
                oldest.append(min(found or _look_further(link, key, now), now))
    return oldest


def _look_further(link: Link, key: str, now: float) -> float:
    for page in range(_PAGES):
        messages = link.redis.lrange(key, -(page + 1) * _PAGE, -page * _PAGE - 1)
        for message in reversed(messages):
            if found := published_at(message):
                return found
        if len(messages) < _PAGE:
            return now
    return now - _BLIND_WAIT
