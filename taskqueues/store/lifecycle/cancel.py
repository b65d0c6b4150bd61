"""Cancelling or expiring jobs on the request of someone other than the worker that runs them."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Transaction
from taskqueues.model import error_results
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.conclude import conclude
from taskqueues.store.lifecycle.transitions import WAITING, is_in
from taskqueues.store.lifecycle.writes import store_results
from taskqueues.store.workflows import chords, steps
from taskqueues.store.workflows.queries import relatives

_LOCK = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND (:running_too OR {is_in(*WAITING)}) ORDER BY id FOR UPDATE
""")
_LIVE = text(f"{BY_INDEX} SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids)")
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
    """Cancel jobs, and workflow steps that have no job yet. Return the ids that were cancelled.

    Running jobs are skipped unless `running_too` is set. A cancelled job's task keeps running, but
    can commit nothing. With `terminate`, its worker also stops the task.
    """
    future = steps.set_cancelled(transaction, ids, True)
    store_results(transaction, dict.fromkeys(future, error_results.revoked(reason)))
    locked = transaction.values(str, _LOCK, ids=list(ids), running_too=running_too)
    endings = [Ending(job_id, Outcome.CANCELLED, reason) for job_id in locked]
    cancelled = conclude(transaction, settings, endings, let_finish=True)
    # A worker stops a cancelled job's task once the row has no token. Clear it for all the ids,
    # because an earlier cancel without `terminate` may have left a task running.
    if terminate:
        transaction.execute(_DROP_TOKENS, ids=list(ids))
    return cancelled.union(future)


def cancel_workflow(
    transaction: Transaction, settings: Settings, some_id: str, *, terminate: bool
) -> set[str]:
    """Cancel every live job of a workflow, so that no later step runs. Return the jobs' ids.

    Before a job is locked, it can finish and start the next step, or call other jobs. So this
    repeats until it finds no live job and no new id.
    """
    cancelled, known, tried = set[str](), set[str](), set[str]()
    while True:
        ids = relatives(transaction, [some_id])
        # Find and lock in one statement, since a short step may be over before a second. That
        # finds nothing if a step is just ending, and the plain read then shows that one is live.
        targets = set(transaction.values(str, _LOCK, ids=list(ids), running_too=True))
        targets = targets or set(transaction.values(str, _LIVE, ids=list(ids)))
        targets = targets or set(chords.steps_about_to_start(transaction, list(ids))) - tried
        if not targets and ids == known:
            break
        known, tried = ids, tried | targets
        cancelled |= cancel(
            transaction, settings, sorted(targets), "cancelled", running_too=True, terminate=False
        )
    if terminate:
        transaction.execute(_DROP_TOKENS, ids=list(known))
    return cancelled


def expire_unstarted(
    transaction: Transaction, settings: Settings, ids: Sequence[str], reason: str
) -> set[str]:
    """Expire those of the jobs that wait for their first attempt, and return their ids."""
    idle = transaction.values(str, _LOCK_UNSTARTED, ids=list(ids)) if ids else []
    return conclude(transaction, settings, [Ending(each, Outcome.EXPIRED, reason) for each in idle])
