"""Deleting ended jobs, their attempts and old results, a set at a time."""

import time

from sqlalchemy import TextClause, text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.records import JobState
from taskqueues.store.transitions import PRUNE

_SET = 5000

_DELETE_OLD = f"""
    DELETE FROM taskqueues.{{table}} WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.{{table}} AS old
        WHERE {{which}} AND {{time}} < taskqueues.now() - :keep * interval '1 second'
            AND NOT EXISTS (
                SELECT FROM taskqueues.chord_members
                JOIN taskqueues.live_jobs AS chord ON chord.id = chord_id WHERE member_id = old.id)
        ORDER BY {{time}} LIMIT {_SET} FOR UPDATE SKIP LOCKED))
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


def prune(sql: Sql, settings: Settings) -> int:
    """Return how many jobs and results went. What the scan deadline leaves over goes next time."""
    presence.forget_old(sql)
    deadline = time.monotonic() + settings.scan_deadline_seconds
    keep = {True: settings.keep_succeeded_seconds, False: settings.keep_unsuccessful_seconds}

    def delete(statement: TextClause, **params: object) -> int:
        total = 0
        while True:
            count = sql.execute(statement, **params)
            total += count
            if count < _SET or time.monotonic() > deadline:
                return total

    jobs = sum(
        delete(_DELETE_JOBS, state=state.value, keep=keep[state == JobState.SUCCEEDED])
        for state in PRUNE.sources
    )
    return jobs + sum(delete(_DELETE_RESULTS, success=each, keep=keep[each]) for each in keep)
