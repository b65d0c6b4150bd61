"""Requeueing jobs: making them pending again, so that they get another attempt.

Only `conclude.py` calls this, after it has locked the jobs' rows.
"""

from collections.abc import Sequence

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NO_SLICE_YET, Result
from taskqueues.settings import Settings
from taskqueues.store.flow_control.flows import IS_KEPT, PERMIT_FREED, flow_now_if
from taskqueues.store.functions import waits
from taskqueues.store.lifecycle import history
from taskqueues.store.lifecycle.add import as_json
from taskqueues.store.lifecycle.costs import Again
from taskqueues.store.lifecycle.transitions import AGAIN

# The new generation makes workers ignore any message for the job that is still in Redis, or that a
# worker has prefetched.
_PENDING = """
    generation = DEFAULT, queued_at = NULL, resends = 0, refused = false, detour = NULL,
    token = NULL, lease_expires_at = NULL, renewed = false, worker_stopping = false
"""
# A job that is requeued before its claim is still waking, if it was.
_IS_WAKING = f"(given.outcome = '{Outcome.SUSPENDED}' OR (job.is_waking AND job.token IS NULL))"
_RESTARTS_SLICES = "slice IS NOT NULL AND token IS NOT NULL"
# If a job with slices had been claimed, it restarts at its first slice, and the slices' expirations
# count from its new due time. If it was never claimed, it stays in its current slice.
#
# Jobs are published in order of (due_at, generation). So the new generation would move a job behind
# the others that have the same due time. To keep its place, its due time goes back one microsecond.
_SEND_AGAIN_SQL = f"""
    UPDATE taskqueues.live_jobs AS job
    SET {_PENDING}, error = given.error, status = NULL, result = NULL,
        lost = job.lost + given.lost,
        setbacks = CASE WHEN is_free THEN 0 ELSE setbacks + 1 - given.lost END,
        expires_at = CASE WHEN NOT is_free THEN expires_at END,
        losses = CASE WHEN is_free THEN 0
            ELSE job.losses + CAST(given.outcome = '{Outcome.LOST}' AS int) END,
        unknown_since = CASE WHEN given.outcome = '{Outcome.UNKNOWN_TASK}'
            THEN coalesce(unknown_since, taskqueues.now()) END,
        resume_at = resume,
        due_at = CASE WHEN keeps_place AND NOT ({_RESTARTS_SLICES})
            THEN due_at - interval '1 microsecond' ELSE resume END,
        is_waking = {_IS_WAKING}, flow = (
            SELECT flow_now FROM taskqueues.payloads AS payload, {flow_now_if(is_waking=_IS_WAKING)}
            WHERE payload.id = job.id),
        queue = CASE WHEN {_RESTARTS_SLICES} THEN '' ELSE queue END,
        slice = CASE WHEN {_RESTARTS_SLICES} THEN {NO_SLICE_YET} ELSE slice END,
        deadline_at = least(
            CASE WHEN NOT is_free THEN expires_at END,
            CASE WHEN {_RESTARTS_SLICES} THEN resume ELSE deadline_at END)
    FROM unnest(:ids, :outcomes, :errors, :losses, :delays, :keep_places, :are_free)
        AS given (id, outcome, error, lost, delay, keeps_place, is_free),
        LATERAL (SELECT taskqueues.now() + delay * interval '1 second' AS resume) AS times
    WHERE job.id = given.id AND {AGAIN.guard} RETURNING queue
"""
_SEND_AGAIN = Prepared(
    "send_again",
    _SEND_AGAIN_SQL,
    BY_PROBES,
    **dict.fromkeys(("ids", "outcomes", "errors"), "text[]"),
    **dict.fromkeys(("keep_places", "are_free"), "boolean[]"),
    losses="int[]",
    delays="float8[]",
)
# Overwrites each job with its retry or its replacement, which keeps the same id.
_REPLACE_JOBS = Prepared(
    "replace_jobs",
    f"""
    WITH given AS MATERIALIZED (SELECT * FROM taskqueues.given_jobs(:jobs)),
    replaced AS (
        UPDATE taskqueues.payloads
        SET task = given.task, envelope = given.envelope, body = given.body, tags = given.tags,
            priority = given.priority, route = CAST(given.route AS jsonb), weight = given.weight,
            first_task = coalesce(first_task, nullif(payloads.task, given.task))
        FROM given WHERE payloads.id = given.id)
    UPDATE taskqueues.live_jobs AS job
    SET {_PENDING}, error = (:errors)[number], status = (:statuses)[number],
        result = (:records)[number], lost = 0, setbacks = 0, losses = 0, task = given.task,
        queue = given.queue, priority = given.priority, routed = route IS NOT NULL,
        bytes = octet_length(envelope) + octet_length(body), is_waking = false,
        flow = taskqueues.flow_after(given.flow, job.id, attempts, false),
        slice = CASE WHEN given.queue = '' THEN {NO_SLICE_YET} END,
        resume_at = NULL, unknown_since = NULL, due_at = due, expires_at = expiry,
        detour_spent = CASE WHEN (:are_polling)[number] THEN attempts END,
        deadline_at = least(expiry, CASE WHEN given.queue = '' THEN due END)
    FROM given WHERE job.id = given.id AND {AGAIN.guard}
    """,
    BY_PROBES,
    jobs="json",
    **dict.fromkeys(("errors", "statuses", "records"), "text[]"),
    are_polling="boolean[]",
)

_FREE_PERMITS = Prepared(
    "free_permits",
    f"DELETE FROM taskqueues.permits WHERE job_id = ANY(:ids) AND NOT {IS_KEPT} RETURNING 1",
    BY_PROBES,
    ids="text[]",
)


def again(sql: Sql, settings: Settings, verdicts: Sequence[Again]) -> None:
    if not verdicts:
        return
    history.record(sql, [each.ending for each in verdicts])
    if sql.execute(_FREE_PERMITS, ids=[each.ending.id for each in verdicts]):
        sql.wake_relays({PERMIT_FREED})
    if replaced := [each.ending for each in verdicts if each.ending.successor]:
        _replace(sql, replaced)
    if same := [each for each in verdicts if not each.ending.successor]:
        queues = sql.values(
            str,
            _SEND_AGAIN,
            ids=[each.ending.id for each in same],
            outcomes=[each.ending.outcome.value for each in same],
            errors=[sql.storable(each.ending.error) for each in same],
            losses=[each.lost for each in same],
            delays=[_delay_of(sql, settings, each) for each in same],
            keep_places=[each.keeps_place for each in same],
            are_free=[each.is_free for each in same],
        )
        sql.wake_relays(set(queues))


def _delay_of(sql: Sql, settings: Settings, verdict: Again) -> float:
    job_id, names = verdict.ending.id, verdict.ending.waits_for
    if not names:
        return verdict.delay
    return min(waits.suspend(sql, settings, job_id, names), verdict.ending.longest_wait)


def _replace(sql: Sql, endings: Sequence[Ending]) -> None:
    successors = [each.successor._replace(id=each.id) for each in endings if each.successor]
    results = [each.result or Result("PENDING") for each in endings]
    sql.execute(
        _REPLACE_JOBS,
        jobs=as_json(successors),
        errors=[sql.storable(each.error) for each in endings],
        statuses=[each.status for each in results],
        records=[each.record for each in results],
        are_polling=[each.is_polling for each in endings],
    )
    sql.wake_relays({each.queue for each in successors})
