"""Finding waiting jobs whose deadline has passed, and moving jobs to their next slice.

A deadline is a job's expiry, or the end of its current slice (see `model/slices.py`).
`relay/expiry.py` decides what happens to each job.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Outcome
from taskqueues.store.flow_control.flows import flow_now_if
from taskqueues.store.lifecycle.transitions import PLACE

MOST_JOBS = 500
# A batch is also limited in bytes, because expiring a job reads its whole body to find the later
# steps of its chain.
MOST_BYTES = 16 * 2**20

# A producer that enqueues a job's key again locks the job's row, maybe for a long time. Skip such
# rows, or they would fill every batch and keep the other jobs from being handled.
_OVERDUE = f"""{BY_PROBES}
    SELECT id, generation, slice, due_at, taskqueues.now() AS now, expired, CASE WHEN NOT expired
        THEN (SELECT CAST(route AS text) FROM taskqueues.payloads WHERE id = job.id) END AS plan,
        attempts > 0 AND EXISTS (
            SELECT FROM taskqueues.attempts WHERE job_id = job.id AND number = job.attempts
                AND outcome IN ('{Outcome.SUSPENDED}', '{Outcome.HANDED_BACK}')) AS is_half_done,
        attempts
    FROM (
        SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS before FROM (
            SELECT id, generation, slice, due_at, bytes, attempts,
                coalesce(slice IS NULL OR expires_at <= taskqueues.now(), false) AS expired
            FROM taskqueues.live_jobs WHERE deadline_at <= taskqueues.now()
            ORDER BY deadline_at {{order}} LIMIT {MOST_JOBS} FOR UPDATE SKIP LOCKED) AS locked
    ) AS job WHERE before < {MOST_BYTES}
"""
_OLDEST, _NEWEST = (text(_OVERDUE.format(order=order)) for order in ("ASC", "DESC"))
# The new generation invalidates any message in the queue of the previous slice. Generations also
# order the jobs that have the same due time, so `place` passes the jobs in their old order.
_PLACE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs AS job
    SET generation = DEFAULT, queued_at = NULL, resends = 0, queue = placed.queue,
        slice = placed.slice, deadline_at = least(placed.deadline, expires_at), flow = (
            SELECT flow_now FROM taskqueues.payloads AS payload, {flow_now_if(at="placed")}
            WHERE payload.id = job.id)
    FROM unnest(
        CAST(:ids AS text[]), CAST(:queues AS text[]),
        CAST(:slices AS smallint[]), CAST(:deadlines AS timestamptz[])
    ) AS placed (id, queue, slice, deadline)
    WHERE job.id = placed.id AND job.id IN (
        SELECT id FROM taskqueues.live_jobs
        WHERE id = placed.id AND generation = ANY(:generations) AND {PLACE.guard}
        FOR UPDATE SKIP LOCKED)
    RETURNING job.queue
""")


class Overdue(NamedTuple):
    id: str
    generation: int
    slice: int | None
    due_at: datetime
    now: datetime
    expired: bool
    # The job's slices as JSON, or None if it has expired.
    plan: str | None
    # True if the task suspended itself or called `hand_back`. Such a job has done part of its work,
    # so it does not expire when its slices run out.
    is_half_done: bool = False
    attempts: int = 0


class Placement(NamedTuple):
    queue: str
    slice: int
    deadline: datetime | None


def overdue(sql: Sql, *, newest_first: bool = False) -> list[Overdue]:
    """Return one batch of the waiting jobs whose deadline has passed."""
    return sql.rows(Overdue, _NEWEST if newest_first else _OLDEST)


def place(sql: Sql, moves: Sequence[tuple[Overdue, Placement]]) -> set[str]:
    """Move jobs to new slices, and return the queues that have gained a job.

    A job is skipped if it has been claimed or rescheduled since it was read, or is locked.
    """
    if not moves:
        return set()
    jobs, places = zip(*sorted(moves, key=lambda move: move[0].generation), strict=True)
    queues = sql.values(
        str,
        _PLACE,
        ids=[job.id for job in jobs],
        generations=[job.generation for job in jobs],
        queues=[each.queue for each in places],
        slices=[each.slice for each in places],
        deadlines=[each.deadline for each in places],
    )
    return set(queues)
