"""Making delayed jobs due now, when an operator asks for it or when a wait has ended."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.model.saved import Kind
from taskqueues.store.functions.queries import open_wait
from taskqueues.store.lifecycle.transitions import PENDING, QUEUED, is_in

# A job that is in a backoff is delayed by `resume_at`, and may have a `due_at` in the past. `least`
# keeps that earlier time, and so the job's position in its queue. A relay gives a job its first
# slice at `deadline_at`, so that moves forward too.
_MAKE_DUE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs
    SET due_at = least(due_at, taskqueues.now()), resume_at = NULL,
        deadline_at = least(deadline_at, CASE WHEN slice = {NO_SLICE_YET} THEN taskqueues.now() END)
    WHERE id = ANY(:ids) AND {is_in(PENDING)} AND greatest(due_at, resume_at) > taskqueues.now()
    RETURNING queue
""")
_STOP_GATHERING = text(f"""
    UPDATE taskqueues.live_jobs SET gathers_until = taskqueues.now()
    WHERE id = :id AND {is_in(QUEUED)} AND gathers_until IS NOT NULL RETURNING 1
""")
_END_SLEEP = text(f"""
    UPDATE taskqueues.saved SET ends_by = least(ends_by, taskqueues.now())
    WHERE job_id = :id AND ended_at IS NULL AND kind = '{Kind.SLEEP}'
""")


def make_due(sql: Sql, job_ids: Sequence[str]) -> bool:
    """Make pending jobs due now. Return whether any of them was delayed."""
    queues = set(sql.values(str, _MAKE_DUE, ids=list(job_ids)))
    sql.wake_relays(queues)
    return bool(queues)


def run_now(transaction: Transaction, job_id: str) -> bool:
    """End a job's delay, its sleep or its wait for a batch, and return whether it had one.

    A job that is waiting for anything else keeps waiting.
    """
    if (wait := open_wait(transaction, job_id)) and not wait.error and wait.kind != Kind.SLEEP:
        return False
    if transaction.execute(_STOP_GATHERING, id=job_id):
        return True
    if was_delayed := make_due(transaction, [job_id]):
        transaction.execute(_END_SLEEP, id=job_id)
    return was_delayed
