"""Deleting old data, such as ended jobs, results, events and chords, in small batches.

A workflow's jobs are kept for as long as its rows are. Those are deleted once none of its jobs is
live, and each has been kept for its own time.
"""

import time
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import TextClause, text

from taskqueues.db import clock
from taskqueues.db.engine import Database
from taskqueues.db.sql import BY_INDEX, BY_PROBES, Transaction
from taskqueues.model.records import JobState
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.flow_control import limit_pauses
from taskqueues.store.lifecycle import erase
from taskqueues.store.lifecycle.transitions import PRUNE
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.store.workflows.chords import IS_MEMBER
from taskqueues.store.workflows.families import families

_BATCH_SIZE = 5000
# Fewer per statement, because deleting a chord or a workflow deletes its members or steps too.
_WORKFLOW_BATCH_SIZE = 100

# These are scalar subqueries and not EXISTS, for which the planner might hash the whole table.
_IN_WORKFLOW = """(
    (SELECT true FROM taskqueues.steps WHERE id = {id}) IS NOT NULL
    OR (SELECT true FROM taskqueues.workflows WHERE parent_id = {id} LIMIT 1) IS NOT NULL)
"""
_OLD = "taskqueues.now() - :keep * interval '1 second'"
# `:after` is where the last batch ended, so that one run passes each job that is kept only once.
_DELETE_OLD = f"""
    DELETE FROM taskqueues.{{table}} WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.{{table}} AS old
        WHERE {{which}} AND {{time}} >= :after AND {{time}} < {_OLD}
            AND NOT {_IN_WORKFLOW.format(id="old.id")} AND NOT {IS_MEMBER.format(id="old.id")}
        ORDER BY {{time}} LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id, {{time}} AS at
"""
_DELETE_JOBS = text(f"""{BY_INDEX}
    WITH gone AS ({_DELETE_OLD.format(table="ended_jobs", which="state = :state", time="ended_at")})
    {erase.REST_OF_JOBS}, (SELECT max(at) FROM gone)
""")
_DELETE_RESULTS = text(
    BY_INDEX
    + _DELETE_OLD.format(table="results", which="(status = 'SUCCESS') = :success", time="stored_at")
)
# A job can receive an event that was emitted up to `keep` before the job was enqueued, however late
# it begins to wait. Finding the oldest job takes a scan, so first see whether it matters.
_EVENTS_UNWANTED_BEFORE = text(f"""SET LOCAL jit = off;
    SELECT least(taskqueues.now(), (
        SELECT min(created_at) FROM taskqueues.live_jobs JOIN taskqueues.payloads USING (id)
        WHERE queue <> ALL(:system))) - :keep * interval '1 second'
    WHERE EXISTS (SELECT FROM taskqueues.events WHERE emitted_at < {_OLD})
""")
_DELETE_EVENTS = text(f"""{BY_INDEX}
    DELETE FROM taskqueues.events WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM taskqueues.events WHERE emitted_at < :before
        ORDER BY emitted_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING 1
""")
_DELETE_UNREAD_EVENTS = text("""
    DELETE FROM taskqueues.job_events WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM taskqueues.job_events
        WHERE NOT EXISTS (SELECT FROM taskqueues.payloads WHERE id = job_id)
            AND NOT EXISTS (SELECT FROM taskqueues.steps WHERE id = job_id)
        LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING 1
""")
# A failed chord is kept with its workflow, so that retrying it need not run the successful members
# again. If it is in none, it is kept for as long as a failed job.
_DELETE_CHORDS = text(f"""{BY_INDEX}
    WITH gone AS (
        DELETE FROM taskqueues.chords WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.chords
            WHERE started = :started AND closed_at < {_OLD} AND (started OR NOT EXISTS (
                SELECT FROM taskqueues.chord_parts JOIN taskqueues.steps ON steps.id = member_id
                WHERE chord_id = chords.id))
            LIMIT :limit FOR UPDATE SKIP LOCKED))
        RETURNING id) {erase.REST_OF_CHORDS}
""")
_LOCK_WORKFLOWS = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.workflows WHERE checked_at < :before
    LIMIT {_WORKFLOW_BATCH_SIZE} FOR NO KEY UPDATE SKIP LOCKED
""")
# For each family: the time from which it counts as a job that succeeded then. For a family with a
# live job, that is now.
_AS_IF_SUCCEEDED_AT = text(f"""{BY_PROBES}
    SELECT family, max(at)
    FROM unnest(CAST(:ids AS text[]), CAST(:families AS int[])) AS given (id, family), LATERAL (
        SELECT taskqueues.now() FROM taskqueues.live_jobs WHERE id = given.id
        UNION ALL
        SELECT ended_at
            + CASE WHEN state = 'succeeded' THEN 0 ELSE :longer END * interval '1 second'
        FROM taskqueues.ended_jobs WHERE id = given.id) AS job (at)
    GROUP BY family
""")
_CHECK_LATER = text(f"""{BY_PROBES}
    UPDATE taskqueues.workflows SET checked_at = least(at, taskqueues.now())
    FROM unnest(CAST(:ids AS text[]), CAST(:times AS timestamptz[])) AS given (id, at)
    WHERE workflows.id = given.id
""")
_DELETE_FULL_BUCKETS = text("""
    DELETE FROM taskqueues.buckets WHERE (name, key) IN (
        SELECT name, key FROM taskqueues.buckets WHERE full_at IS NULL OR full_at < taskqueues.now()
        LIMIT :limit FOR UPDATE SKIP LOCKED)
    RETURNING 1
""")


def prune(db: Database, settings: Settings) -> int:
    """Return how many jobs and results were deleted.

    It stops after about `scan_deadline_seconds`, and leaves the rest for the next run.
    """
    presence.forget_old(db)
    limit_pauses.forget_ended(db)
    deadline = time.monotonic() + settings.scan_deadline_seconds
    keep_succeeded = settings.keep_succeeded_seconds
    keep_unsuccessful = settings.keep_unsuccessful_seconds

    def delete(statement: TextClause, limit: int = _BATCH_SIZE, **params: object) -> int:
        total, after = 0, datetime.min.replace(tzinfo=UTC)
        while True:
            rows = db.fetch(statement, {**params, "limit": limit, "after": after}).rows
            total += len(rows)
            if len(rows) < limit or time.monotonic() > deadline:
                return total
            after = max(row[-1] for row in rows)

    delete(_DELETE_FULL_BUCKETS)
    terms = {"keep": settings.keep_events_seconds, "system": list(SYSTEM_QUEUES)}
    if before := db.value(datetime, _EVENTS_UNWANTED_BEFORE, **terms):
        delete(_DELETE_EVENTS, before=before)
    old = clock.now(db) - timedelta(seconds=keep_succeeded)
    check_some = partial(_check_workflows, old=old, longer=keep_unsuccessful - keep_succeeded)
    while db.transact(check_some) and time.monotonic() < deadline:
        continue
    delete(_DELETE_CHORDS, _WORKFLOW_BATCH_SIZE, started=True, keep=0)
    delete(_DELETE_CHORDS, _WORKFLOW_BATCH_SIZE, started=False, keep=keep_unsuccessful)
    deleted = 0
    for state in PRUNE.sources:
        keep = keep_succeeded if state == JobState.SUCCEEDED else keep_unsuccessful
        deleted += delete(_DELETE_JOBS, state=state.value, keep=keep)
    deleted += delete(_DELETE_RESULTS, success=True, keep=keep_succeeded)
    deleted += delete(_DELETE_RESULTS, success=False, keep=keep_unsuccessful)
    delete(_DELETE_UNREAD_EVENTS)
    return deleted


def _check_workflows(transaction: Transaction, old: datetime, longer: float) -> bool:
    """Delete some of the workflows that are no longer kept. Return False if none was to be checked.

    A job that has succeeded is kept if it ended after `old`. Others are kept `longer` seconds more.
    """
    if not (found := families(transaction, transaction.values(str, _LOCK_WORKFLOWS, before=old))):
        return False
    number_of = {each: number for number, family in enumerate(found) for each in family}
    given = {"ids": list(number_of), "families": list(number_of.values()), "longer": longer}
    times = transaction.mapping(dict[int, datetime], _AS_IF_SUCCEEDED_AT, **given)
    kept = {each: times[n] for each, n in number_of.items() if n in times and times[n] >= old}
    transaction.execute(_CHECK_LATER, ids=list(kept), times=list(kept.values()))
    erase.workflows(transaction, number_of.keys() - kept.keys())
    return True
