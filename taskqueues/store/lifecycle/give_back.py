"""Undoing the claim on those jobs of a pack that have not begun. It leaves no trace on them."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Delivery
from taskqueues.model.records import Taken
from taskqueues.store.dispatch.lanes import AS_TAKEN
from taskqueues.store.flow_control import flows
from taskqueues.store.lifecycle.leases import note_stopped
from taskqueues.store.lifecycle.transitions import GIVE_BACK

# Rows are locked in the order of their ids, as `conclude` and a cancel lock them.
_GIVE_BACK = text(f"""{BY_PROBES}
    WITH locked AS MATERIALIZED (
        SELECT id, attempts - CAST(token IS NOT NULL AS int) AS made FROM taskqueues.live_jobs
        WHERE id = ANY(:ids) AND {GIVE_BACK.guard}
            AND (token = :token OR (token IS NULL AND generation = ANY(:generations)))
        ORDER BY id FOR UPDATE),
    job AS (
        UPDATE taskqueues.live_jobs
        SET token = NULL, lease_expires_at = NULL, renewed = false, worker_stopping = false,
            attempts = made, queued_at = taskqueues.now(), detour = NULL, batch_size = :size,
            deadline_at = coalesce(deadline_at, expires_at), (worker, started_at, devices) = (
                SELECT worker, started_at, devices FROM taskqueues.attempts
                WHERE job_id = locked.id AND number = made)
        FROM locked WHERE live_jobs.id = locked.id RETURNING live_jobs.*),
    freed AS (DELETE FROM taskqueues.permits WHERE job_id = ANY(ARRAY(SELECT id FROM job)))
    {AS_TAKEN} ORDER BY due_at, generation
""")
_ALONE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET batch_size = 1 WHERE id = :id AND token = :token
""")


def give_back(
    sql: Sql, delivery: Delivery, ids: Sequence[str], size: int, *, unclaimed_too: bool
) -> list[Taken]:
    """Make the jobs queued again, and return them. The caller must then publish them."""
    generations = delivery.generations if unclaimed_too else []
    params = {"token": delivery.token, "generations": generations, "size": size}
    note_stopped(sql, delivery.token, ids)  # some may have been cancelled since their claim
    jobs = sql.rows(Taken, _GIVE_BACK, ids=list(ids), **params)
    return [job._replace(share=flows.read(job.flow).share) for job in jobs]


def mark_running_alone(sql: Sql, delivery: Delivery, job_id: str) -> None:
    """Record that this job of a pack has begun, so that a loss counts against it."""
    sql.execute(_ALONE, id=job_id, token=delivery.token)
