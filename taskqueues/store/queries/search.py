"""Finding jobs by operators' filters. Filters match literally, never as patterns."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.records import Job, JobState
from taskqueues.store.lifecycle.transitions import ENDED, LIVE, PENDING, QUEUED, RUNNING, is_in
from taskqueues.store.queries.report import ENDED_ROWS, JOB, LIVE_ROWS, as_job
from taskqueues.store.queries.runs import IS_STOPPING
from taskqueues.store.system import SYSTEM_QUEUES

FAILURES = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE)

# States are listed with the most urgent for an operator first. Each is sorted as its index is.
_ORDERS = {
    RUNNING: "started_at, id",
    JobState.FAILED: "ended_at DESC",
    QUEUED: "queue, priority, queued_at",
    PENDING: "queue, priority, flow, due_at, generation",
    JobState.NO_RESOURCE: "ended_at DESC",
    JobState.EXPIRED: "ended_at DESC",
    JobState.CANCELLED: "ended_at DESC",
    JobState.SUCCEEDED: "ended_at DESC",
}
_SETTINGS = "SET LOCAL jit = off; SET LOCAL work_mem = '64MB';"
_CONDITIONS = {
    "task": "task = :task",
    "queue": "queue = :queue",
    "worker": "worker = :worker",
    "error": "strpos(error, :error) > 0",
    "tags": "id IN (SELECT id FROM taskqueues.payloads WHERE tags @> CAST(:tags AS jsonb))",
}
_TIMES = {"since": ">= :since", "until": "<= :until"}


class Filter(NamedTuple):
    states: tuple[JobState, ...] = tuple(_ORDERS)
    task: str | None = None
    queue: str | None = None
    worker: str | None = None
    tags: dict[str, str] | None = None
    error: str | None = None
    # Matches exactly the `cause` by which `failures` groups jobs.
    cause: str | None = None
    # These bound the time at which a job ended, or if it has not, at which it was enqueued.
    since: datetime | None = None
    until: datetime | None = None
    # If false, the system's own jobs are left out, unless `task` or `queue` is given.
    with_system: bool = True
    # If true, `count` and `ids` also take the cancelled jobs whose tasks still run.
    with_stopping: bool = False

    def among(self, states: Sequence[JobState]) -> "Filter":
        return self._replace(states=tuple(state for state in self.states if state in states))

    @property
    def params(self) -> dict[str, object]:
        return {**self._asdict(), "tags": json.dumps(self.tags), "system": list(SYSTEM_QUEUES)}

    def where(self, *states: JobState) -> str:
        """Return the WHERE condition. `states` must be all live ones, or all ended ones."""
        conditions = [sql for name, sql in _CONDITIONS.items() if getattr(self, name) is not None]
        for bound in (sql for name, sql in _TIMES.items() if getattr(self, name)):
            enqueued = f"id IN (SELECT id FROM taskqueues.payloads WHERE created_at {bound})"
            conditions.append(enqueued if states[0] in LIVE else f"ended_at {bound}")
        if self.cause is not None:
            conditions.append("false" if states[0] in LIVE else "cause = :cause")
        if not self.with_system and self.task is None and self.queue is None:
            conditions.append("queue <> ALL(:system)")
        in_states = " OR ".join(map(is_in, states)) if states[0] in LIVE else is_in(*states)
        return " AND ".join([f"({in_states})", *conditions])


class FailureGroup(NamedTuple):
    task: str
    state: str
    cause: str
    jobs: int
    first_at: datetime
    last_at: datetime
    example_id: str
    example: str | None


def find(sql: Sql, which: Filter, limit: int, offset: int = 0) -> list[Job]:
    found: list[Job] = []
    for state in (state for state in _ORDERS if state in which.states):
        if missing := offset + limit - len(found):
            statement = text(f"""{_SETTINGS}
                SELECT {JOB} FROM (
                    {LIVE_ROWS if state in LIVE else ENDED_ROWS} WHERE {which.where(state)}
                    ORDER BY {_ORDERS[state]} LIMIT :limit) AS job,
                LATERAL (
                    SELECT created_at, tags FROM taskqueues.payloads WHERE id = job.id LIMIT 1
                ) AS payload
            """)
            found += sql.rows(as_job, statement, **which.params, limit=missing)
    return found[offset:]


def count(sql: Sql, which: Filter) -> int:
    rows = " UNION ALL ".join(f"SELECT count(*) {each}" for each in _rows(which))
    return sum(sql.values(int, text(_SETTINGS + rows), **which.params)) if rows else 0


def ids(sql: Sql, which: Filter) -> list[str]:
    """Return the matching ids, sorted. That is index order, and roughly the order of enqueueing."""
    rows = " UNION ALL ".join(f"SELECT id {each}" for each in _rows(which))
    return sorted(sql.values(str, text(_SETTINGS + rows), **which.params)) if rows else []


def failures(sql: Sql, which: Filter, limit: int, offset: int = 0) -> list[FailureGroup]:
    """Group the jobs that ended badly by task and cause, the latest first."""
    for rows in _rows(which.among(FAILURES)):
        statement = text(f"""{_SETTINGS}
            SELECT *, (SELECT error FROM taskqueues.ended_jobs WHERE id = example_id) AS example
            FROM (
                SELECT task, state, coalesce(cause, '') AS cause, count(*) AS jobs,
                    min(ended_at) AS first_at, max(ended_at) AS last_at, max(id) AS example_id
                {rows} GROUP BY 1, 2, 3 ORDER BY last_at DESC, 1, 2, 3 LIMIT :limit OFFSET :offset
            ) AS groups
        """)
        return sql.rows(FailureGroup, statement, **which.params, limit=limit, offset=offset)
    return []


def _rows(which: Filter) -> Iterator[str]:
    for table, held in (("live_jobs", LIVE), ("ended_jobs", ENDED)):
        if states := which.among(held).states:
            yield f"FROM taskqueues.{table} WHERE {which.where(*states)}"
    if which.with_stopping:
        cancelled = which.where(JobState.CANCELLED)
        yield f"FROM taskqueues.ended_jobs WHERE {IS_STOPPING} AND {cancelled}"
