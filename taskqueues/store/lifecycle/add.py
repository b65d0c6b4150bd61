"""Inserting new jobs. The work is done by the SQL function in `add_jobs.sql`."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import Sql, Statement
from taskqueues.errors import TaskIdInUse
from taskqueues.model.records import NewJob
from taskqueues.model.text import show

_ADD_JOBS = "SELECT * FROM taskqueues.add_jobs(:jobs, :refuse_taken_ids)"
_ADD = Prepared("add", _ADD_JOBS, None, jobs="text", refuse_taken_ids="boolean")
_ADD_UNLESS_LOCKED = text(f"SET LOCAL lock_timeout = '100ms'; {_ADD_JOBS}")
_ADDED_SINCE = text(
    "SELECT 1 FROM taskqueues.payloads WHERE id = ANY(:ids) AND created_at >= :since LIMIT 1"
)

_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat
).encode


class Added(NamedTuple):
    # The id of the PostgreSQL transaction, or None if there were no jobs to add.
    xid: str | None
    # If a new job had the key or the idempotency key of an existing job, its *twin*, it was merged
    # into that job. This maps the new job's id to the twin's.
    twins: dict[str, str]


class _Answer(NamedTuple):
    xid: str
    merged_ids: list[str] | None
    twin_ids: list[str] | None
    taken_id: str | None


def add_jobs(
    sql: Sql, jobs: Sequence[NewJob], *, refuse_taken_ids: bool = True, wait: bool = True
) -> Added:
    """Insert the jobs.

    If an id belongs to a job that has not ended, insert nothing and raise `TaskIdInUse`. With
    `refuse_taken_ids=False`, skip only that job instead.

    The call blocks while another open transaction has used one of the keys or ids. With
    `wait=False` it gives up after 100 ms, with PostgreSQL's lock timeout error.
    """
    if not jobs:
        return Added(None, {})
    statement: Statement = _ADD if wait else _ADD_UNLESS_LOCKED
    [answer] = sql.rows(_Answer, statement, jobs=as_json(jobs), refuse_taken_ids=refuse_taken_ids)
    if answer.taken_id is not None:
        raise TaskIdInUse(
            f"task_id {show(answer.taken_id)} belongs to a job that has not ended; "
            "use another id, or key= to merge repeats"
        )
    sql.wake_relays({job.queue for job in jobs})
    twins = zip(answer.merged_ids or (), answer.twin_ids or (), strict=True)
    return Added(answer.xid, dict(twins))


def as_json(jobs: Sequence[NewJob]) -> str:
    fields = NewJob._fields
    return _encode([{k: v for k, v in zip(fields, x, strict=True) if v is not None} for x in jobs])


def was_added(sql: Sql, jobs: Sequence[NewJob], since: datetime) -> bool:
    return bool(jobs and sql.execute(_ADDED_SINCE, ids=[job.id for job in jobs], since=since))
