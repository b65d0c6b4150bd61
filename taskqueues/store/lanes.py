"""The relay's statements. A lane is the jobs of one queue and one priority, in due order.

Each costs an index probe or so for each lane, however many jobs wait in it.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, text

from taskqueues.db.engine import BY_INDEX, NO_BITMAPS, Database, Rows
from taskqueues.db.prepared import Prepared

TAKE_ROWS = 500
TAKE_BYTES = 16 * 2**20


class Lane(NamedTuple):
    queue: str
    priority: int
    # Seconds until its first job is due, or since that was published; negative in the past.
    wait: float


_FIRST = """
    SELECT queue, priority, {time} AS time FROM taskqueues.jobs
    WHERE state = '{state}' AND {where} ORDER BY queue, priority, {time} LIMIT 1
"""
_WAIT = "CAST(extract(epoch FROM time - taskqueues.now()) AS float8)"


def _skip_scan(state: str, time: str, start: str, onward: str) -> str:
    """Hop from each lane's first job to the next lane's, without reading the jobs between."""
    return f"""
        WITH RECURSIVE lane AS (
            {start}
            UNION ALL
            SELECT next.* FROM lane, LATERAL ({_FIRST.format(state=state, time=time, where=onward)})
                AS next)
        SELECT queue, priority, {_WAIT} AS wait FROM lane
    """


def _all_lanes(state: str, time: str) -> str:
    start = f"({_FIRST.format(state=state, time=time, where='true')})"
    return BY_INDEX + _skip_scan(
        state, time, start, "(queue, priority) > (lane.queue, lane.priority)"
    )


_PENDING = text(_all_lanes("pending", "due_at"))
_QUEUED = text(_all_lanes("queued", "queued_at"))
_PENDING_IN = Prepared(
    "lanes",
    _skip_scan(
        "pending",
        "due_at",
        start=f"""
            SELECT first.* FROM unnest(:queues) AS given (name), LATERAL (
                {_FIRST.format(state="pending", time="due_at", where="queue = given.name")}
            ) AS first
        """,
        onward="queue = lane.queue AND priority > lane.priority",
    ),
    NO_BITMAPS,
    queues="text[]",
)

# The rows are marked before their messages go out, so no lock is held while Redis is slow, and a
# worker never meets a row that is still changing. A crash in between leaves what looks like a lost
# message, and the audit mends that. So does a lost commit, which is why it need not wait for disk.
_TAKE_SQL = f"""
    WITH picked AS (
        SELECT job.* FROM unnest(:queues, :priorities) AS lane (queue, priority),
        LATERAL (
            SELECT id, octet_length(body) AS bytes FROM taskqueues.jobs
            WHERE state = 'pending' AND queue = lane.queue AND priority = lane.priority
                AND due_at <= taskqueues.now()
            ORDER BY due_at, ticket
            LIMIT greatest(0, least(:share, :window - (
                SELECT count(*) FROM taskqueues.jobs
                WHERE state = 'queued' AND queue = lane.queue AND priority = lane.priority)))
            FOR UPDATE SKIP LOCKED) AS job
        LIMIT {TAKE_ROWS}),
    weighed AS (
        SELECT id, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS before FROM picked),
    taken AS (
        UPDATE taskqueues.jobs SET state = 'queued', queued_at = taskqueues.now()
        WHERE id = ANY(ARRAY(SELECT id FROM weighed WHERE before < {TAKE_BYTES}))
        RETURNING *)
    SELECT id, task, ticket, queue, priority, envelope, body, revived,
        CAST(extract(epoch FROM queued_at) AS float8) AS queued_at,
        -- After a lost batch, each job goes alone, so that the one to blame stands out.
        CASE WHEN lost > 0 THEN 1 ELSE batch_size END AS batch_size
    FROM taken ORDER BY priority, due_at, ticket
"""
_TAKE = Prepared(
    "take",
    _TAKE_SQL,
    f"{NO_BITMAPS} SET LOCAL synchronous_commit = off;",
    queues="text[]",
    priorities="smallint[]",
    share="int",
    window="int",
)

# The ticket stays, since the messages may have arrived after all.
_PUT_BACK = text("""
    UPDATE taskqueues.jobs SET state = 'pending'
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.jobs
        WHERE id = ANY(:ids) AND ticket = ANY(:tickets) AND token IS NULL AND ended_at IS NULL
        FOR UPDATE SKIP LOCKED))
""")


def pending_lanes(db: Database, queues: Collection[str] | None = None) -> list[Lane]:
    rows = db.execute(_PENDING) if queues is None else db.execute(_PENDING_IN, queues=list(queues))
    return [Lane._make(row) for row in rows]


def queued_lanes(db: Database) -> list[Lane]:
    return [Lane._make(row) for row in db.execute(_QUEUED)]


def take(db: Database, lanes: Sequence[Lane], window: int) -> Rows:
    """Mark due jobs as queued, a fair share from each lane and no more than its window allows."""
    return db.execute(
        _TAKE,
        queues=[lane.queue for lane in lanes],
        priorities=[lane.priority for lane in lanes],
        share=share(lanes),
        window=window,
    )


def share(lanes: Sequence[Lane]) -> int:
    return max(TAKE_ROWS // len(lanes), 10)


def put_back(db: Database, jobs: Sequence[Row[Any]]) -> None:
    db.execute(_PUT_BACK, ids=[job.id for job in jobs], tickets=[job.ticket for job in jobs])
