"""Making a delayed job due."""

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.store.lifecycle.transitions import PENDING, is_in

# A job that is backing off can have a due time in the past, and keeps that place in its lane. A job
# with slices is given its first one at its deadline, so that moves too.
_RUN_NOW = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs
    SET due_at = least(due_at, taskqueues.now()), resume_at = NULL,
        deadline_at = least(deadline_at, CASE WHEN slice = {NO_SLICE_YET} THEN taskqueues.now() END)
    WHERE id = :id AND {is_in(PENDING)} AND greatest(due_at, resume_at) > taskqueues.now()
    RETURNING queue
""")


def run_now(sql: Sql, job_id: str) -> bool:
    """Return whether the job was delayed."""
    queues = set(sql.values(str, _RUN_NOW, id=job_id))
    sql.wake_relays(queues)
    return bool(queues)
