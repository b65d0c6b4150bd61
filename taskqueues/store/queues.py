"""What the outbox can tell the router about a queue's jobs."""

from typing import Any

from sqlalchemy import Connection, Row, text

from taskqueues.db.engine import BY_INDEX, Database

# One branch for each state's partial index.
_ONE_UNFINISHED = " UNION ALL ".join(
    f"(SELECT id, route, slice FROM taskqueues.jobs "
    f"WHERE state = '{state}' AND queue = given.queue LIMIT 1)"
    for state in ("pending", "queued", "running")
)
_SAMPLE = text(f"""{BY_INDEX}
    SELECT given.queue, job.*
    FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL ({_ONE_UNFINISHED} LIMIT 1) AS job
""")
_WITH_MESSAGES = text(f"""{BY_INDEX}
    SELECT given.queue FROM unnest(CAST(:queues AS text[])) AS given (queue), LATERAL (
        SELECT FROM taskqueues.jobs WHERE state = 'queued' AND queue = given.queue LIMIT 1) AS job
""")


def one_job_of(db: Database, queue: str) -> Row[Any] | None:
    """Return the id, route and slice of some unfinished job in the queue."""
    return next(iter(db.execute(_SAMPLE, queues=[queue])), None)


def with_messages(db: Database, queues: list[str]) -> set[str]:
    return {row.queue for row in db.execute(_WITH_MESSAGES, queues=queues)}


def in_use(connection: Connection, queues: list[str]) -> set[str]:
    """Return those of the queues that have an unfinished job."""
    return set(connection.scalars(_SAMPLE, {"queues": queues}))
