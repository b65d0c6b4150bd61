"""Keeping a function's place in an `across_waits` limit until all of its work has stopped.

The task of a cancelled job runs on. If the place were freed with the function's end, the next
release could deploy while the cancelled one still does, and be overwritten by it. So the place
passes to each of the function's jobs that is stopping. So does the function's `key`, as a place
with no limit's name.
"""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.flow_control.flows import IS_KEPT, PERMIT_FREED
from taskqueues.store.workflows.families import descendants

# A job's id, a limit's name, and the bucket's key.
Place = tuple[str, str, str]

_HELD = text(f"""{BY_PROBES}
    SELECT job_id, name, key FROM taskqueues.permits WHERE job_id = ANY(:ids) AND {IS_KEPT}
    UNION ALL
    SELECT id, '', order_key FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND order_key > ''
""")
_PASS_ON = text(f"""{BY_PROBES}
    INSERT INTO taskqueues.permits (job_id, attempt, name, key)
    SELECT id, attempts, :name, :key FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND runs_until > taskqueues.now() ON CONFLICT DO NOTHING
""")
_FREE = text(f"{BY_PROBES} DELETE FROM taskqueues.permits WHERE job_id = ANY(:ids) RETURNING 1")


def held_by(sql: Sql, ids: Collection[str]) -> list[Place]:
    return [(a, b, c) for a, b, c in sql.fetch(_HELD, {"ids": list(ids)}).rows] if ids else []


def pass_to_stopping_jobs(sql: Sql, places: Collection[Place]) -> None:
    for job_id, name, key in places:
        sql.execute(_PASS_ON, ids=list(descendants(sql, [job_id])), name=name, key=key)


def free(sql: Sql, ids: Collection[str]) -> None:
    """Free the places that have been passed to these ended jobs."""
    if ids and sql.execute(_FREE, ids=list(ids)):
        sql.wake_relays({PERMIT_FREED})
