"""Deleting ended jobs and old results, a batch at a time."""

import time
from typing import Any

from sqlalchemy import TextClause, text

from taskqueues.db.engine import BY_INDEX
from taskqueues.parts import Outbox, outbox_of
from taskqueues.store import presence
from taskqueues.store.records import JobState
from taskqueues.store.system import SystemTask

_BATCH = 5000

_DELETE = f"""{BY_INDEX}
    WITH gone AS (
        DELETE FROM taskqueues.{{table}} WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.{{table}} AS old
            WHERE {{which}} AND {{time}} < taskqueues.now() - :keep * interval '1 second'
                AND NOT EXISTS (
                    SELECT FROM taskqueues.chord_members
                    JOIN taskqueues.jobs AS chord ON chord.id = chord_id
                    WHERE member_id = old.id AND chord.ended_at IS NULL)
            ORDER BY {{time}} LIMIT {_BATCH} FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM gone
"""
_DELETE_JOBS = text(_DELETE.format(table="jobs", which="state = :state", time="ended_at"))
_DELETE_RESULTS = text(
    _DELETE.format(table="results", which="(status = 'SUCCESS') = :success", time="stored_at")
)

_UNSUCCESSFUL = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE, JobState.CANCELLED)


def prune(outbox: Outbox) -> int:
    """Return how many rows went. What the scan deadline leaves over goes next time."""
    settings = outbox.settings
    presence.forget_old(outbox.db)
    deadline = time.monotonic() + settings.scan_deadline_seconds
    short, long = settings.keep_succeeded_seconds, settings.keep_unsuccessful_seconds

    def delete(statement: TextClause, **params: object) -> int:
        total = 0
        while True:
            count: int = outbox.db.execute(statement, **params)[0][0]
            total += count
            if count < _BATCH or time.monotonic() > deadline:
                return total

    return (
        delete(_DELETE_JOBS, state=JobState.SUCCEEDED.value, keep=short)
        + sum(delete(_DELETE_JOBS, state=state.value, keep=long) for state in _UNSUCCESSFUL)
        + delete(_DELETE_RESULTS, success=True, keep=short)
        + delete(_DELETE_RESULTS, success=False, keep=long)
    )


def _prune(task: Any) -> int:
    return prune(outbox_of(task.app))


PRUNE = SystemTask("taskqueues-prune", _prune, every=lambda settings: settings.prune_seconds)
