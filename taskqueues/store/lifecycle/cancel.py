"""Cancelling and expiring jobs from outside their workers."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Transaction
from taskqueues.model import error_results
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.conclude import conclude
from taskqueues.store.lifecycle.transitions import WAITING, is_in
from taskqueues.store.lifecycle.writes import store_results
from taskqueues.store.workflows import steps

_LOCK = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND (:running_too OR {is_in(*WAITING)}) ORDER BY id FOR UPDATE
""")
_DROP_TOKENS = text(
    "UPDATE taskqueues.ended_jobs SET token = NULL WHERE id = ANY(:ids) AND token IS NOT NULL"
)
_LOCK_UNSTARTED = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND attempts = 0 FOR UPDATE SKIP LOCKED
""")


def cancel(
    transaction: Transaction,
    settings: Settings,
    ids: Sequence[str],
    reason: str,
    *,
    running_too: bool,
    terminate: bool,
) -> set[str]:
    """Return the ids of the jobs and future steps that this cancelled.

    With `terminate`, the jobs' workers kill their runs.
    """
    future = steps.set_cancelled(transaction, ids, True)
    store_results(transaction, dict.fromkeys(future, error_results.revoked(reason)))
    locked = transaction.values(str, _LOCK, ids=list(ids), running_too=running_too)
    endings = [Ending(job_id, Outcome.CANCELLED, reason) for job_id in locked]
    cancelled = conclude(transaction, settings, endings, let_finish=True)
    # Use all the ids: an earlier cancel without `terminate` may have left a task running.
    if terminate:
        transaction.execute(_DROP_TOKENS, ids=list(ids))
    return cancelled.union(future)


def expire_unstarted(
    transaction: Transaction, settings: Settings, ids: Sequence[str], reason: str
) -> set[str]:
    """Expire those of the jobs that wait for their first attempt, and return their ids."""
    idle = transaction.values(str, _LOCK_UNSTARTED, ids=list(ids)) if ids else []
    return conclude(transaction, settings, [Ending(each, Outcome.EXPIRED, reason) for each in idle])
