"""Taking jobs for one attempt."""

import time
from datetime import datetime
from typing import Any, NamedTuple

from taskqueues.db.engine import NO_BITMAPS
from taskqueues.db.prepared import Prepared
from taskqueues.matching.routes import UNPLACED, Route
from taskqueues.parts import Outbox

# The message header that makes a message a job's. It holds `queued_at`, and either the job's
# `ticket` or a `batch` of [id, ticket] pairs.
HEADER = "taskqueues"

_LOCK_PAUSES = (0.002, 0.01, 0.04, 0.15, 0.3)


class Delivery(NamedTuple):
    """One message in one worker's hands."""

    ids: list[str]
    tickets: list[int]
    token: str
    worker: str
    # The queue that it came from, if the worker's dimensions match that queue.
    matched_queue: str | None = None
    # A batch's message names its jobs, and the claim fetches them.
    is_batch: bool = False


class Claim(NamedTuple):
    id: str
    token: str
    queue: str
    route: Route
    expires_at: datetime | None
    on_end: str | None
    # Empty unless the job came in a batch.
    envelope: str
    body: str

    @property
    def is_batched(self) -> bool:
        return bool(self.body)


# A job can be pending with its message at large: the relay took the message for lost.
# No term names a state, so that stale statistics cannot tempt the planner off the primary key.
_CLAIMABLE = """
    ticket = ANY(:tickets) AND token IS NULL AND ended_at IS NULL
    AND (review_at IS NULL OR review_at > taskqueues.now())
    AND (route IS NULL OR queue = :matched_queue)
"""
_COLUMNS = """
    id, token = :token AS ours, queue, route, slice, expires_at, on_end,
    CASE WHEN :is_batch THEN envelope ELSE '' END AS envelope,
    CASE WHEN :is_batch THEN body ELSE '' END AS body
"""
_TYPES = {
    "ids": "text[]",
    "tickets": "bigint[]",
    "token": "uuid",
    "matched_queue": "text",
    "is_batch": "boolean",
}
_CLAIM = Prepared(
    "claim",
    f"""
    UPDATE taskqueues.jobs
    SET state = 'running', token = :token, worker = :worker, attempts = attempts + 1,
        started_at = taskqueues.now(),
        lease_expires_at = taskqueues.now() + :lease * interval '1 second',
        key_digest = NULL, review_at = NULL, unknown_since = NULL
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.jobs
        WHERE id = ANY(:ids) AND {_CLAIMABLE} FOR UPDATE SKIP LOCKED))
    RETURNING {_COLUMNS}
    """,
    NO_BITMAPS,
    **_TYPES,
    worker="text",
    lease="float8",
)
# A row is already ours if an earlier try committed and its answer was lost.
_OURS_OR_LOCKED = Prepared(
    "claimed",
    f"""
    SELECT {_COLUMNS} FROM taskqueues.jobs
    WHERE id = ANY(:ids) AND (token = :token OR ({_CLAIMABLE}))
    """,
    NO_BITMAPS,
    **_TYPES,
)


def claim(outbox: Outbox, delivery: Delivery) -> list[Claim]:
    """Claim the message's jobs, but none for which it is a duplicate, outdated or misdelivered.

    A producer that repeated a job's key holds its row until it commits. That is waited for
    briefly; then the job is left out, and the relay sends it again.
    """
    params = {**delivery._asdict(), "lease": outbox.settings.lease_seconds}
    for pause in _LOCK_PAUSES:
        rows = outbox.db.execute(_CLAIM, **params)
        if len(rows) < len(delivery.ids):
            rows = outbox.db.execute(_OURS_OR_LOCKED, **params)
        ours = {row.id: row for row in rows if row.ours}
        if ours or not rows:
            return [_as_claim(ours[each], delivery.token) for each in delivery.ids if each in ours]
        time.sleep(pause)
    return []


def _as_claim(row: Any, token: str) -> Claim:
    route = Route(row.queue if row.slice is None else UNPLACED, row.route)
    return Claim(
        row.id, token, row.queue, route, row.expires_at, row.on_end, row.envelope, row.body
    )
