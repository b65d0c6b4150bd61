"""Making a job pending again, because an attempt came to nothing."""

import logging
import random
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from celery.exceptions import NotRegistered
from sqlalchemy import Connection, Row, text

from taskqueues._text import storable
from taskqueues.db.engine import BY_INDEX
from taskqueues.parts import Outbox
from taskqueues.store.claim import Delivery
from taskqueues.store.end import end_jobs
from taskqueues.store.records import JobState

logger = logging.getLogger(__name__)

_REAP_BATCH = 200


def pending_again(due_at: str, expires_at: str = "expires_at") -> str:
    """Return the assignments that outdate a job's messages and start its slices anew."""
    return f"""
        state = 'pending', ticket = DEFAULT, token = NULL, lease_expires_at = NULL, resends = 0,
        due_at = {due_at}, expires_at = {expires_at},
        queue = CASE WHEN slice IS NULL THEN queue ELSE '' END,
        slice = CASE WHEN slice IS NOT NULL THEN -1 END,
        review_at = least({expires_at}, CASE WHEN slice IS NOT NULL THEN {due_at} END)
    """


# A row that someone else has locked is left to its lease, or to the relay's audit.
_LOCK_DELIVERED = text("""
    SELECT id, task, queue, lost, batch_size,
        extract(epoch FROM taskqueues.now() - unknown_since) AS unknown_for
    FROM taskqueues.jobs
    WHERE id = ANY(:ids) AND ticket = ANY(:tickets) AND ended_at IS NULL
        AND (token = :token OR (token IS NULL AND NOT :only_if_claimed))
    FOR UPDATE SKIP LOCKED
""")
_LOCK_LAPSED = text(f"""{BY_INDEX}
    SELECT id, queue, lost, batch_size FROM taskqueues.jobs
    WHERE state = 'running' AND lease_expires_at < :cutoff
    LIMIT {_REAP_BATCH} FOR UPDATE SKIP LOCKED
""")
# It keeps its due time, and with that its place at the front of its lane.
_RELEASE_LOST = text(f"""
    UPDATE taskqueues.jobs
    SET lost = lost + 1, error = :error, status = NULL, result = NULL,
        {pending_again("CASE WHEN slice IS NULL THEN due_at ELSE taskqueues.now() END")}
    WHERE id = :id RETURNING queue
""")
_RELEASE_UNKNOWN = text(f"""
    UPDATE taskqueues.jobs
    SET unknown_since = coalesce(unknown_since, taskqueues.now()), error = :error,
        {pending_again("taskqueues.now() + :delay * interval '1 second'")}
    WHERE id = :id
""")


def lose(outbox: Outbox, delivery: Delivery, reason: str, *, only_if_claimed: bool = False) -> None:
    """Count a lost delivery. The job goes out again, unless it has lost too many."""

    def work(connection: Connection) -> list[str]:
        rows = _lock(connection, delivery, only_if_claimed)
        return _release_lost(outbox, connection, rows, reason)

    outbox.waker.wake(outbox.db.transact(work))


def reap(outbox: Outbox, cutoff: datetime) -> None:
    """Take back every job whose lease had lapsed by `cutoff`."""

    def work(connection: Connection) -> tuple[int, list[str]]:
        rows = connection.execute(_LOCK_LAPSED, {"cutoff": cutoff}).all()
        return len(rows), _release_lost(outbox, connection, rows, "its worker's lease lapsed")

    count = _REAP_BATCH
    while count == _REAP_BATCH:
        count, queues = outbox.db.transact(work)
        outbox.waker.wake(queues)


def release_unknown(outbox: Outbox, delivery: Delivery) -> None:
    """Offer a task that this worker lacks again, ever more slowly: a deploy may be under way."""

    def work(connection: Connection) -> None:
        for row in _lock(connection, delivery, only_if_claimed=False):
            waited = float(row.unknown_for or 0)
            if waited >= outbox.settings.unknown_task_seconds:
                end_jobs(outbox, connection, [row.id], JobState.FAILED, NotRegistered(row.task))
                continue
            error = f"worker {delivery.worker!r} does not know the task {row.task!r}"
            # Redis serves workers in turn, so a steady beat could meet the same one every time.
            delay = min(max(waited / 20, 0.5), 30) * random.uniform(0.5, 1.5)
            connection.execute(_RELEASE_UNKNOWN, {"id": row.id, "error": error, "delay": delay})

    outbox.db.transact(work)


def end_delivered(
    outbox: Outbox,
    delivery: Delivery,
    state: JobState,
    reason: str | BaseException,
    *,
    only_if_claimed: bool = False,
) -> None:
    def work(connection: Connection) -> None:
        ids = [row.id for row in _lock(connection, delivery, only_if_claimed)]
        end_jobs(outbox, connection, ids, state, reason)

    outbox.db.transact(work)


def _lock(connection: Connection, delivery: Delivery, only_if_claimed: bool) -> Sequence[Row[Any]]:
    params = {**delivery._asdict(), "only_if_claimed": only_if_claimed}
    return connection.execute(_LOCK_DELIVERED, params).all()


def _release_lost(
    outbox: Outbox, connection: Connection, rows: Sequence[Row[Any]], reason: str
) -> list[str]:
    queues = []
    for row in rows:
        lost = row.lost + 1
        logger.warning("Job %r lost a delivery (%d so far): %s", row.id, lost, reason)
        # The system's own tasks retry until they succeed. A batch's loss may be another's doing.
        spared = row.queue in outbox.system_queues or (lost == 1 and row.batch_size > 1)
        if lost >= outbox.settings.max_lost_deliveries and not spared:
            verdict = f"gave up after {lost} lost deliveries; the last time, {reason}"
            end_jobs(outbox, connection, [row.id], JobState.FAILED, verdict)
        else:
            params = {"id": row.id, "error": storable(f"a delivery was lost: {reason}")}
            queues.append(connection.execute(_RELEASE_LOST, params).scalar_one())
    return queues
