"""Cancelling or expiring jobs on the request of someone other than the worker that runs them."""

from collections.abc import Collection, Sequence
from functools import partial

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Transaction
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import Result
from taskqueues.settings import Settings
from taskqueues.store.functions import wakeups
from taskqueues.store.lifecycle.conclude import conclude, stop, stop_all
from taskqueues.store.lifecycle.leases import TASK_STOPPING
from taskqueues.store.workflows import chords
from taskqueues.store.workflows.families import descendants, relatives

_DROP_TOKENS = text(f"""{BY_INDEX}
    UPDATE taskqueues.ended_jobs SET token = NULL
    WHERE id = ANY(:ids) AND token IS NOT NULL RETURNING 1
""")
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
    can commit nothing. With `terminate`, its worker also stops the task, as do those of the jobs
    that it has called. That includes a task that an earlier cancel has left running.
    """
    cancelled = stop(transaction, settings, ids, Outcome.CANCELLED, reason, running_too=running_too)
    if terminate:
        terminate_tasks(transaction, descendants(transaction, ids))
    return cancelled


def cancel_workflow(
    transaction: Transaction, settings: Settings, some_id: str, reason: str, *, terminate: bool
) -> set[str]:
    """Cancel every live job of a workflow, so that no later step runs. Return the jobs' ids."""
    find_ids = partial(relatives, transaction, [some_id])
    cancelled = stop_all(transaction, settings, find_ids, Outcome.CANCELLED, reason)
    if terminate:
        terminate_tasks(transaction, find_ids())
    return cancelled


def stop_call(
    transaction: Transaction,
    settings: Settings,
    target: str,
    outcome: Outcome,
    error: Result,
    terminate: bool,
) -> None:
    """Stop a call's unfinished jobs. If it had any, it ends with `error` or an earlier one."""
    find_ids = partial(descendants, transaction, [target])
    reason = "its call has timed out" if outcome == Outcome.EXPIRED else "its call was given up"
    if stop_all(transaction, settings, find_ids, outcome, reason):
        chords.close(transaction, target, started=False, error=error.record)
        wakeups.add(transaction, [target])
    if terminate:
        terminate_tasks(transaction, find_ids())


def terminate_tasks(transaction: Transaction, ids: Collection[str]) -> None:
    """Have the workers stop the tasks that still run for any of these ended jobs.

    A worker does so once the job's row has no token.
    """
    if transaction.execute(_DROP_TOKENS, ids=list(ids)):
        transaction.wake_relays({TASK_STOPPING})


def expire_unstarted(
    transaction: Transaction, settings: Settings, ids: Sequence[str], reason: str
) -> set[str]:
    """Expire those of the jobs that wait for their first attempt, and return their ids."""
    idle = transaction.values(str, _LOCK_UNSTARTED, ids=list(ids)) if ids else []
    return conclude(transaction, settings, [Ending(each, Outcome.EXPIRED, reason) for each in idle])
