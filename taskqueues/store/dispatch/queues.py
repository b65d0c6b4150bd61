"""Read-only queries about the jobs in given queues."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import array_literal
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import BusyQueue
from taskqueues.store.dispatch.batches import BATCH_SIZE
from taskqueues.store.lifecycle.transitions import LIVE, QUEUED, WAITING, is_in

# A UNION with one branch for each state, because no single index covers all the states.
_ONE_LIVE_JOB = " UNION ALL ".join(
    f"(SELECT id, generation, slice FROM taskqueues.live_jobs "
    f"WHERE {is_in(state)} AND queue = given.queue LIMIT 1)"
    for state in LIVE
)
_SAMPLES = text(f"""{BY_PROBES}
    SELECT given.queue, job.*,
        (SELECT CAST(route AS text) FROM taskqueues.payloads WHERE id = job.id) AS plan
    FROM unnest(CAST(:queues AS text[])) AS given (queue), LATERAL ({_ONE_LIVE_JOB} LIMIT 1) AS job
""")
_PRIORITIES = text(f"""{BY_PROBES}
    SELECT given.queue, priority, share
    FROM unnest(CAST(:queues AS text[])) AS given (queue), LATERAL (
        SELECT priority, queued_at, substr(split_part(flow, chr(10), 1), 2) AS share
        FROM taskqueues.live_jobs
        WHERE {is_in(QUEUED)} AND queue = given.queue AND detour IS NULL
            AND gathers_until IS NULL
        ORDER BY priority, queued_at LIMIT 1) AS job
    ORDER BY priority, row_number() OVER (PARTITION BY priority, share ORDER BY queued_at),
        queued_at
""")
_MESSAGES = text(f"""{BY_PROBES}
    SELECT given.queue, (
        SELECT CAST(floor(coalesce(sum(1.0 / {BATCH_SIZE}), 0) + 0.001) AS int)
        FROM taskqueues.live_jobs
        WHERE {is_in(QUEUED)} AND queue = given.queue AND gathers_until IS NULL)
    FROM unnest(CAST(:queues AS text[])) AS given (queue)
""")
_WAITING = text(f"""{BY_PROBES}
    SELECT generation FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND {is_in(*WAITING)}
""")


class Sample(NamedTuple):
    queue: str
    id: str
    generation: int
    slice: int | None
    plan: str | None


def samples(sql: Sql, queues: Sequence[str]) -> list[Sample]:
    """Return one live job from each of the queues that has any."""
    return sql.rows(Sample, _SAMPLES, queues=list(queues)) if queues else []


def with_messages(sql: Sql, queues: Collection[str]) -> list[BusyQueue]:
    """Return the queues that have a queued job, in the order in which to serve them.

    The most urgent priority comes first. Within a priority the order is round-robin over the fair
    shares, and each share's queues are ordered by the age of their oldest message.
    """
    return sql.rows(BusyQueue, _PRIORITIES, queues=array_literal(queues)) if queues else []


def count_messages(sql: Sql, queues: Sequence[str]) -> dict[str, int]:
    """Return a lower bound on the number of messages that each queue should have in Redis."""
    return sql.mapping(dict[str, int], _MESSAGES, queues=list(queues))


def waiting_generations(sql: Sql, ids: Sequence[str]) -> set[int]:
    return set(sql.values(int, _WAITING, ids=list(ids)))
