"""Deleting old data, such as ended jobs, results, events and chords, in small batches."""

import time

from sqlalchemy import TextClause, text

from taskqueues.db.sql import BY_INDEX, BY_PROBES, Sql
from taskqueues.model.records import JobState
from taskqueues.model.saved import EVENT
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.flow_control import limit_pauses
from taskqueues.store.lifecycle.transitions import PRUNE
from taskqueues.store.workflows.chords import IS_MEMBER

_BATCH_SIZE = 5000
# Fewer per statement, because deleting a chord or a workflow deletes its members or steps too.
_WORKFLOW_BATCH_SIZE = 100

_DELETE_OLD = f"""
    DELETE FROM taskqueues.{{table}} WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.{{table}} AS old
        WHERE {{which}} AND {{time}} < taskqueues.now() - :keep * interval '1 second'
            AND NOT {IS_MEMBER.format(id="old.id")}
        ORDER BY {{time}} LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
"""
_DELETE_JOBS = text(f"""{BY_INDEX}
    WITH gone AS (
        {_DELETE_OLD.format(table="ended_jobs", which="state = :state", time="ended_at")}),
    history AS (DELETE FROM taskqueues.attempts WHERE job_id = ANY(ARRAY(SELECT id FROM gone)))
    DELETE FROM taskqueues.payloads WHERE id = ANY(ARRAY(SELECT id FROM gone)) RETURNING 1
""")
_DELETE_RESULTS = text(
    BY_INDEX
    + _DELETE_OLD.format(table="results", which="(status = 'SUCCESS') = :success", time="stored_at")
)
_IS_AWAITED = """
    (SELECT true FROM taskqueues.saved WHERE target = {} AND ended_at IS NULL LIMIT 1) IS NOT NULL
"""
_DELETE_EVENTS = text(f"""{BY_INDEX}
    DELETE FROM taskqueues.events WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM taskqueues.events AS old
        WHERE emitted_at < taskqueues.now() - :keep * interval '1 second'
            AND NOT {_IS_AWAITED.format(f"'{EVENT}' || old.name")}
        ORDER BY emitted_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING 1
""")
# A failed chord is kept for as long as a failed job. Its members are not deleted while it exists,
# so retrying the chord need not run the successful ones again.
_DELETE_CHORDS = text(f"""{BY_INDEX}
    WITH gone AS (
        DELETE FROM taskqueues.chords WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.chords
            WHERE started = :started AND closed_at < taskqueues.now() - :keep * interval '1 second'
                AND NOT {_IS_AWAITED.format("chords.id")}
            LIMIT :limit FOR UPDATE SKIP LOCKED))
        RETURNING id),
    parts AS (DELETE FROM taskqueues.chord_parts WHERE chord_id = ANY(ARRAY(SELECT id FROM gone))),
    counters AS (
        DELETE FROM taskqueues.chord_counters WHERE chord_id = ANY(ARRAY(SELECT id FROM gone)))
    SELECT 1 FROM gone
""")
# Deletes the old workflows that have no job left. The others are checked again later.
_CHECK_WORKFLOWS = text(f"""{BY_PROBES}
    WITH old AS MATERIALIZED (
        SELECT id, (
            SELECT true FROM taskqueues.steps JOIN taskqueues.payloads USING (id)
            WHERE workflow_id = workflows.id LIMIT 1) IS NOT NULL AS has_job
        FROM taskqueues.workflows WHERE checked_at < taskqueues.now() - :keep * interval '1 second'
        LIMIT :limit FOR UPDATE SKIP LOCKED),
    kept AS (
        UPDATE taskqueues.workflows SET checked_at = taskqueues.now() + interval '1 minute'
        WHERE id = ANY(ARRAY(SELECT id FROM old WHERE has_job))),
    gone AS (
        DELETE FROM taskqueues.workflows WHERE id = ANY(ARRAY(SELECT id FROM old WHERE NOT has_job))
        RETURNING id),
    steps AS (DELETE FROM taskqueues.steps WHERE workflow_id = ANY(ARRAY(SELECT id FROM gone)))
    SELECT 1 FROM old
""")
_DELETE_FULL_BUCKETS = text("""
    DELETE FROM taskqueues.buckets WHERE (name, key) IN (
        SELECT name, key FROM taskqueues.buckets WHERE full_at IS NULL OR full_at < taskqueues.now()
        LIMIT :limit FOR UPDATE SKIP LOCKED)
    RETURNING 1
""")


def prune(sql: Sql, settings: Settings) -> int:
    """Return how many jobs and results were deleted.

    It stops after about `scan_deadline_seconds`, and leaves the rest for the next run.
    """
    presence.forget_old(sql)
    limit_pauses.forget_ended(sql)
    deadline = time.monotonic() + settings.scan_deadline_seconds
    keep_succeeded = settings.keep_succeeded_seconds
    keep_unsuccessful = settings.keep_unsuccessful_seconds

    def delete(statement: TextClause, limit: int = _BATCH_SIZE, **params: object) -> int:
        total = 0
        while True:
            count = sql.execute(statement, limit=limit, **params)
            total += count
            if count < limit or time.monotonic() > deadline:
                return total

    delete(_DELETE_FULL_BUCKETS)
    delete(_DELETE_EVENTS, keep=settings.keep_events_seconds)
    delete(_DELETE_CHORDS, _WORKFLOW_BATCH_SIZE, started=True, keep=0)
    delete(_DELETE_CHORDS, _WORKFLOW_BATCH_SIZE, started=False, keep=keep_unsuccessful)
    deleted = 0
    for state in PRUNE.sources:
        keep = keep_succeeded if state == JobState.SUCCEEDED else keep_unsuccessful
        deleted += delete(_DELETE_JOBS, state=state.value, keep=keep)
    delete(_CHECK_WORKFLOWS, _WORKFLOW_BATCH_SIZE, keep=keep_succeeded)
    deleted += delete(_DELETE_RESULTS, success=True, keep=keep_succeeded)
    deleted += delete(_DELETE_RESULTS, success=False, keep=keep_unsuccessful)
    return deleted
