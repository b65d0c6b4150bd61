"""Taking a job for one attempt."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.jobs.outbox import Outbox
from taskqueues.jobs.router import UNPLACED, Route

# The message header that makes a message a job's. It holds `ticket` and `queued_at`.
HEADER = "taskqueues"

_LOCK_PAUSES = (0.002, 0.01, 0.04, 0.15, 0.3)


class Delivery(NamedTuple):
    """One message in one worker's hands."""

    id: str
    ticket: int
    token: str
    worker: str
    # The queue that it came from, if the worker's dimensions match that queue.
    matched_queue: str | None = None


@dataclass(frozen=True)
class Claim:
    id: str
    token: str
    queue: str
    route: Route
    expires_at: datetime | None
    on_end: str | None


# A job can be pending with its message at large: the relay took the message for lost.
# No term names a state, so that stale statistics cannot tempt the planner off the primary key.
_CLAIMABLE = """
    ticket = :ticket AND token IS NULL AND ended_at IS NULL
    AND (review_at IS NULL OR review_at > taskqueues.now())
    AND (route IS NULL OR queue = :matched_queue)
"""
_CLAIM = text(f"""
    UPDATE taskqueues.jobs
    SET state = 'running', token = :token, worker = :worker, attempts = attempts + 1,
        started_at = taskqueues.now(),
        lease_expires_at = taskqueues.now() + :lease * interval '1 second',
        key_digest = NULL, review_at = NULL, unknown_since = NULL
    WHERE id = (
        SELECT id FROM taskqueues.jobs WHERE id = :id AND {_CLAIMABLE} FOR UPDATE SKIP LOCKED)
    RETURNING true AS ours, queue, route, slice, expires_at, on_end
""")
# The row is already ours if an earlier try committed and its answer was lost.
_OURS_OR_LOCKED = text(f"""
    SELECT token = :token AS ours, queue, route, slice, expires_at, on_end
    FROM taskqueues.jobs WHERE id = :id AND (token = :token OR ({_CLAIMABLE}))
""")


def claim(outbox: Outbox, delivery: Delivery) -> Claim | None:
    """Return None if the message is a duplicate, outdated, or not for this worker.

    A producer that repeated the job's key holds its row until it commits. That is waited for
    briefly; then the message is dropped, and the relay sends another.
    """
    params = {**delivery._asdict(), "lease": outbox.settings.lease_seconds}
    for pause in _LOCK_PAUSES:
        rows = outbox.db.execute(_CLAIM, **params) or outbox.db.execute(_OURS_OR_LOCKED, **params)
        if not rows:
            break
        row = rows[0]
        if row.ours:
            route = Route(row.queue if row.slice is None else UNPLACED, row.route)
            return Claim(delivery.id, delivery.token, row.queue, route, row.expires_at, row.on_end)
        time.sleep(pause)
    return None
