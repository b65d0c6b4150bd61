"""Requeueing jobs: making them pending again, so that they get another attempt.

Only `conclude.py` calls this, after it has locked the jobs' rows.
"""

import json
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NO_SLICE_YET, NewJob, Result
from taskqueues.store.flow_control.flows import FLOW_NOW, PERMIT_FREED
from taskqueues.store.functions import saved, waits
from taskqueues.store.lifecycle import history
from taskqueues.store.lifecycle.costs import Again
from taskqueues.store.lifecycle.transitions import AGAIN

# The new generation makes workers ignore any message for the job that is still in Redis, or that a
# worker has prefetched.
_PENDING = """
    generation = DEFAULT, queued_at = NULL, resends = 0, refused = false, detour = NULL,
    token = NULL, lease_expires_at = NULL, renewed = false, worker_stopping = false
"""
_RESTARTS_SLICES = "slice IS NOT NULL AND token IS NOT NULL"
# If a job with slices had been claimed, it restarts at its first slice, and the slices' expirations
# count from its new due time. If it was never claimed, it stays in its current slice.
#
# Jobs are published in order of (due_at, generation). So the new generation would move a job behind
# the others that have the same due time. To keep its place, its due time goes back one microsecond.
_SEND_AGAIN = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs AS job
    SET {_PENDING}, error = given.error, status = NULL, result = NULL,
        lost = job.lost + given.lost,
        setbacks = CASE WHEN is_free THEN 0 ELSE setbacks + 1 - given.lost END,
        expires_at = CASE WHEN NOT is_free THEN expires_at END,
        goes_alone = goes_alone OR given.outcome = '{Outcome.LOST}',
        unknown_since = CASE WHEN given.outcome = '{Outcome.UNKNOWN_TASK}'
            THEN coalesce(unknown_since, taskqueues.now()) END,
        resume_at = resume,
        due_at = CASE WHEN keeps_place AND NOT ({_RESTARTS_SLICES})
            THEN due_at - interval '1 microsecond' ELSE resume END,
        flow = (
            SELECT flow_now FROM taskqueues.payloads AS payload, {FLOW_NOW}
            WHERE payload.id = job.id),
        queue = CASE WHEN {_RESTARTS_SLICES} THEN '' ELSE queue END,
        slice = CASE WHEN {_RESTARTS_SLICES} THEN {NO_SLICE_YET} ELSE slice END,
        deadline_at = least(
            CASE WHEN NOT is_free THEN expires_at END,
            CASE WHEN {_RESTARTS_SLICES} THEN resume ELSE deadline_at END)
    FROM unnest(
        CAST(:ids AS text[]), CAST(:outcomes AS text[]), CAST(:errors AS text[]),
        CAST(:losses AS int[]), CAST(:delays AS float8[]), CAST(:keep_places AS boolean[]),
        CAST(:are_free AS boolean[])
    ) AS given (id, outcome, error, lost, delay, keeps_place, is_free),
        LATERAL (SELECT taskqueues.now() + delay * interval '1 second' AS resume) AS times
    WHERE job.id = given.id AND {AGAIN.guard} RETURNING queue
""")
_REPLACE_JOB = text(f"""
    WITH replaced AS (
        UPDATE taskqueues.payloads
        SET task = :task, envelope = :envelope, body = :body, priority = :priority,
            route = CAST(:route AS jsonb), tags = :tags, weight = :weight
        WHERE id = :id)
    UPDATE taskqueues.live_jobs
    SET {_PENDING}, error = :error, status = :status, result = :record, lost = 0, setbacks = 0,
        task = :task, queue = :queue, priority = :priority, goes_alone = false,
        routed = CAST(:route AS text) IS NOT NULL, bytes = :bytes,
        slice = CASE WHEN :queue = '' THEN {NO_SLICE_YET} END,
        flow = (SELECT flow_now FROM taskqueues.flow_of(:task, :queue, NULL, :route, :tags)),
        resume_at = NULL, unknown_since = NULL, due_at = due, expires_at = expiry,
        detour_spent = CASE WHEN :is_polling THEN attempts END,
        deadline_at = least(expiry, CASE WHEN :queue = '' THEN due END)
    FROM (SELECT
        greatest(taskqueues.now() + coalesce(:countdown, 0) * interval '1 second', :eta) AS due,
        coalesce(taskqueues.now() + CAST(:expires_in AS float8) * interval '1 second', :expires_at)
            AS expiry) AS times
    WHERE id = :id AND {AGAIN.guard}
""")
_FREE_PERMITS = text(
    f"{BY_PROBES} DELETE FROM taskqueues.permits WHERE job_id = ANY(:ids) RETURNING 1"
)


def again(sql: Sql, verdicts: Sequence[Again]) -> None:
    if not verdicts:
        return
    history.record(sql, [each.ending for each in verdicts])
    if sql.execute(_FREE_PERMITS, ids=[each.ending.id for each in verdicts]):
        sql.wake_relays({PERMIT_FREED})
    saved.forget(sql, [x.ending.id for x in verdicts if x.ending.outcome == Outcome.REPLACED])
    for ending in (each.ending for each in verdicts):
        if ending.successor:
            _replace_with(sql, ending.successor, ending)
    if same := [each for each in verdicts if not each.ending.successor]:
        queues = sql.values(
            str,
            _SEND_AGAIN,
            ids=[each.ending.id for each in same],
            outcomes=[each.ending.outcome.value for each in same],
            errors=[sql.storable(each.ending.error) for each in same],
            losses=[each.lost for each in same],
            delays=[_delay_of(sql, each) for each in same],
            keep_places=[each.keeps_place for each in same],
            are_free=[each.is_free for each in same],
        )
        sql.wake_relays(set(queues))


def _delay_of(sql: Sql, verdict: Again) -> float:
    job_id, name = verdict.ending.id, verdict.ending.waits_for
    return verdict.delay if name is None else waits.seconds_left(sql, job_id, name)


def _replace_with(sql: Sql, successor: NewJob, ending: Ending) -> None:
    """Overwrite the job with its retry or its replacement, which keeps the same id."""
    size = len(successor.envelope) + len(successor.body)
    result = ending.result or Result("PENDING")
    params = {**successor._asdict(), **result._asdict(), "error": sql.storable(ending.error)}
    params["tags"] = successor.tags and json.dumps(successor.tags)
    sql.execute(_REPLACE_JOB, **params, bytes=size, is_polling=ending.is_polling)
    sql.wake_relays({successor.queue})
