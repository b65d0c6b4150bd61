"""The only way for an attempt to end, or for a job to end while it is waiting.

`conclude` asks `costs.py` whether the job ends or runs again, records the attempt, frees the job's
lease and permits, and updates the chains and chords that depend on the job. If the job is a
function that has ended, it also cancels the jobs that it has called, and sends the deferred ones.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_INDEX, Sql, Transaction
from taskqueues.model import error_results
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.records import JobState
from taskqueues.settings import Settings
from taskqueues.store.flow_control import kept_places
from taskqueues.store.functions import calls, deferred, saved
from taskqueues.store.lifecycle.again import again
from taskqueues.store.lifecycle.costs import FINAL, Again, End, JobCounters, decide, end_of
from taskqueues.store.lifecycle.end import end, end_and_claim
from taskqueues.store.lifecycle.leases import TASK_STOPPING
from taskqueues.store.lifecycle.transitions import WAITING, is_in
from taskqueues.store.lifecycle.writes import store_results
from taskqueues.store.queries.ends import live_among
from taskqueues.store.workflows import chords, steps
from taskqueues.store.workflows.chords import OnReady
from taskqueues.store.workflows.dependants import tell_dependants
from taskqueues.store.workflows.families import descendants

logger = logging.getLogger(__name__)

# Lock in id order, so that two concurrent calls cannot deadlock.
_LOCK_SQL = """
    SELECT id, task, queue, token IS NOT NULL AS running,
        token IS NOT NULL AND (in_company OR shares_process) AS in_company, lost, setbacks,
        coalesce(CAST(extract(epoch FROM taskqueues.now() - unknown_since) AS float8), 0)
            AS unknown_for, max_lost
    FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND (:token IS NULL OR token = :token) ORDER BY id FOR UPDATE
"""
_LOCK = Prepared("lock_jobs", _LOCK_SQL, BY_INDEX, ids="text[]", token="uuid")
# Skip locked rows. A producer that enqueues a job's key again can lock its row for a long time.
_LOCK_WAITING = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND generation = ANY(:generations) AND {is_in(*WAITING)}
    FOR UPDATE SKIP LOCKED
""")

_LOCK_LIVE = text(f"""{BY_INDEX}
    SELECT id, token IS NOT NULL FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND (:running_too OR {is_in(*WAITING)}) ORDER BY id FOR UPDATE
""")


def conclude(
    sql: Sql,
    settings: Settings,
    endings: Sequence[Ending],
    token: str | None = None,
    *,
    let_finish: bool = False,
    on_ready: OnReady | None = None,
) -> set[str]:
    """Apply the endings, and return the ids of the jobs that they were applied to.

    If `token` is given, a job is skipped unless it is still running under that token. This check is
    the fence, which stops a worker from finishing a job that it has lost. With `let_finish`, an
    ended job keeps its token, which tells its worker not to stop the task.

    `sql` must be a transaction, with one exception. If every outcome is in `FINAL`, every ending is
    `traced` and no job has dependants, this runs only a single statement.
    """
    verdicts: list[End | Again] = [end_of(each) for each in endings if each.outcome in FINAL]
    if open_ended := {each.id: each for each in endings if each.outcome not in FINAL}:
        for job in sql.rows(JobCounters, _LOCK, ids=list(open_ended), token=token):
            verdicts.append(verdict := decide(open_ended[job.id], job, settings))
            if verdict.lost:
                logger.warning("Job %r lost a delivery: %s", job.id, verdict.ending.error)
    going_on = [each for each in verdicts if isinstance(each, Again)]
    again(sql, settings, going_on)
    ends = [each for each in verdicts if isinstance(each, End)]
    places = kept_places.held_by(sql, [x.ending.id for x in ends if x.ending.has_dependants])
    ended = end(sql, ends, token, let_finish)
    tell_dependants(sql, ended, on_ready)
    replaced = [each.ending.id for each in going_on if each.ending.outcome == Outcome.REPLACED]
    has_failed = {x.end.ending.id: x.end.state != JobState.SUCCEEDED for x in ended if x.has_sent}
    if has_failed := has_failed | dict.fromkeys(replaced, False):
        assert isinstance(sql, Transaction)
        if unfinished := calls.unfinished(sql, list(has_failed)):
            below = partial(descendants, sql, unfinished)
            stop_all(sql, settings, below, Outcome.CANCELLED, "the job that called it has ended")
        deferred.send(sql, has_failed)
        saved.forget(sql, replaced)
    ended_ids = {job.end.ending.id for job in ended}
    kept_places.pass_to_stopping_jobs(sql, [each for each in places if each[0] in ended_ids])
    return ended_ids.union(each.ending.id for each in going_on)


def stop(
    transaction: Transaction,
    settings: Settings,
    ids: Sequence[str],
    outcome: Outcome,
    reason: str,
    *,
    running_too: bool = True,
) -> set[str]:
    """Cancel or expire jobs, and cancel steps that have no job yet. Return the ids that changed.

    A running job's task keeps running, but can commit nothing.
    """
    future = steps.set_cancelled(transaction, ids, reason)
    store_results(transaction, dict.fromkeys(future, error_results.revoked(reason)))
    locked = transaction.mapping(
        dict[str, bool], _LOCK_LIVE, ids=list(ids), running_too=running_too
    )
    if any(locked.values()):
        transaction.wake_relays({TASK_STOPPING})
    endings = [Ending(job_id, outcome, reason) for job_id in locked]
    return conclude(transaction, settings, endings, let_finish=True).union(future)


def stop_all(
    transaction: Transaction,
    settings: Settings,
    find_ids: Callable[[], set[str]],
    outcome: Outcome,
    reason: str,
) -> set[str]:
    """Stop every live job among a workflow's ids, so that no later step runs. Return their ids.

    Before a job is locked, it can finish and start the next step, or call other jobs. So this
    repeats until it finds no live job and no new id.
    """
    stopped, known, tried = set[str](), set[str](), set[str]()
    while True:
        ids = find_ids()
        # Find and lock in one statement, since a short step may be over before a second. That
        # finds nothing if a step is just ending, and the plain read then shows that one is live.
        targets = set(transaction.values(str, _LOCK_LIVE, ids=list(ids), running_too=True))
        targets = targets or set(live_among(transaction, list(ids)))
        targets = targets or set(chords.steps_about_to_start(transaction, list(ids))) - tried
        if not targets and ids == known:
            return stopped
        known, tried = ids, tried | targets
        if targets:
            stopped |= stop(transaction, settings, sorted(targets), outcome, reason)


def conclude_and_claim(
    sql: Sql, settings: Settings, endings: Sequence[Ending], token: str, upcoming: Delivery
) -> tuple[set[str], list[Claim]]:
    """Do as `conclude` does where that is a single statement, and claim the `upcoming` jobs too."""
    ends = [end_of(ending) for ending in endings]
    return end_and_claim(sql, ends, token, upcoming, settings.lease_seconds)


def conclude_waiting(
    transaction: Transaction,
    settings: Settings,
    endings: Sequence[Ending],
    generations: Sequence[int],
) -> set[str]:
    """Apply the endings to the jobs that are still waiting, with one of these generations."""
    ids = [ending.id for ending in endings]
    waiting = set(transaction.values(str, _LOCK_WAITING, ids=ids, generations=list(generations)))
    return conclude(transaction, settings, [each for each in endings if each.id in waiting])
