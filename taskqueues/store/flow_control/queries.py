"""Queries for `explain`: finding the job that has reserved the capacity that another one needs.

`allowance.py` describes reservations.
"""

from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model.records import Lane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import IS_GATED, RESERVED_SECONDS, Bucket
from taskqueues.store.lifecycle.transitions import PENDING, QUEUED, is_in
from taskqueues.store.queries.report import Detail

_IN_FLOWS = text(f"""{BY_INDEX}
    SELECT id, queue, priority, refused,
        queued_at > taskqueues.now() - interval '{RESERVED_SECONDS} seconds' AS is_fresh
    FROM taskqueues.live_jobs WHERE {is_in(QUEUED)} AND flow = ANY(:flows)
    ORDER BY refused DESC, due_at, generation
""")
_FIRST_QUEUED = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs WHERE {is_in(QUEUED)} AND queue = :queue
    ORDER BY priority, due_at, generation LIMIT 1
""")
_WITH_SEVERAL_LIMITS = text(f"""SET LOCAL jit = off;
    SELECT id FROM taskqueues.live_jobs
    WHERE {is_in(PENDING)} AND {IS_GATED.format(flow="flow")} AND due_at <= taskqueues.now()
        AND strpos(flow || chr(10), :line) > 0 AND split_part(flow, chr(10), 3) <> ''
        AND (priority, due_at) < (:priority, :due_at)
    ORDER BY priority, due_at, generation LIMIT 1
""")

_WAITING_HOLDER = text(f"""{BY_INDEX}
    SELECT job_id FROM taskqueues.permits WHERE name = :name AND key = :key
        AND (SELECT token IS NULL FROM taskqueues.live_jobs WHERE id = job_id)
    ORDER BY job_id LIMIT 1
""")
_KEPT_BY = text("SELECT name FROM taskqueues.permits WHERE job_id = :id ORDER BY name")


class Reservation(NamedTuple):
    id: str
    queue: str
    priority: int
    refused: bool
    is_fresh: bool


def reservation_against(
    sql: Sql, allowance: Allowance, lane: Lane, bucket: Bucket
) -> Reservation | None:
    """Return a published job whose reservation in the bucket blocks this lane's pending jobs."""
    names = [flow for _, flow in allowance.flows_under_way if bucket in flows.read(flow).buckets]
    lasting = allowance.kept_for(lane, bucket)
    for job in sql.rows(Reservation, _IN_FLOWS, flows=names):
        theirs = Lane(job.queue, job.priority)
        if job.is_fresh or theirs == lane or (job.refused and theirs in lasting):
            return job
    return None


def earlier_job_with_several_limits(sql: Sql, job: Detail, bucket: Bucket) -> str | None:
    """Return the id of a job that is ahead of `job`, and needs this bucket and another one.

    A relay may be reserving that job's place in this bucket while it waits for the other.
    """
    line = f"\n{bucket.name}\t{bucket.key}\n"
    return sql.value(str, _WITH_SEVERAL_LIMITS, line=line, priority=job.priority, due_at=job.due_at)


def first_queued(sql: Sql, queue: str) -> str | None:
    return sql.value(str, _FIRST_QUEUED, queue=queue)


def waiting_holder(sql: Sql, bucket: Bucket) -> str | None:
    """Return the id of a job that is not running, but keeps its place in the bucket."""
    return sql.value(str, _WAITING_HOLDER, **bucket._asdict())


def limits_held_by(sql: Sql, job_id: str) -> list[str]:
    return sql.values(str, _KEPT_BY, id=job_id)
