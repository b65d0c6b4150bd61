"""Finding jobs by operators' filters. Filters match literally, never as patterns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote, unquote

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.model.records import Job, JobState
from taskqueues.model.saved import EVENT
from taskqueues.model.text import check_name, exception_line, show
from taskqueues.store.lifecycle.transitions import (
    ENDED,
    LIVE,
    LIVE_STATE,
    PENDING,
    QUEUED,
    RUNNING,
    is_in,
)
from taskqueues.store.queries.report import ENDED_ROWS, JOB, LIVE_ROWS, as_job
from taskqueues.store.queries.runs import IS_STOPPING
from taskqueues.store.system import SYSTEM_QUEUES

FAILURES = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE)

# Collects the task, queue, worker and tag names in use. Reading every job would be too slow, so
# this takes a sample. A name that only old jobs have may be missing.
_IN_USE = text("""SET LOCAL jit = off;
    WITH job AS (
        (SELECT id, task, queue, worker FROM taskqueues.live_jobs LIMIT 2000)
        UNION ALL SELECT recent.* FROM unnest(:ended) AS given, LATERAL (
            SELECT id, task, queue, worker FROM taskqueues.ended_jobs WHERE state = given
            ORDER BY ended_at DESC LIMIT 1000) AS recent),
    worker AS (
        SELECT node, tasks, queues FROM taskqueues.presence
        UNION ALL (SELECT node, tasks, NULL FROM taskqueues.bots LIMIT 5000))
    SELECT 'task', ARRAY(
        SELECT task FROM job
        UNION SELECT unnest(tasks) FROM (SELECT DISTINCT tasks FROM worker) AS known)
    UNION ALL
    SELECT 'queue', ARRAY(SELECT queue FROM job UNION SELECT unnest(queues) FROM worker)
    UNION ALL
    SELECT 'worker', ARRAY(SELECT worker FROM job UNION SELECT node FROM worker)
    UNION ALL
    SELECT 'tags', ARRAY(
        SELECT DISTINCT key || '=' || value FROM taskqueues.payloads, jsonb_each_text(tags)
        WHERE id = ANY(ARRAY(SELECT id FROM job)) LIMIT 2000)
""")


class _Section(NamedTuple):
    """One part of the job list: the jobs in certain states, with their own sort order.

    Ties are broken by id, so that paging is stable.
    """

    states: tuple[JobState, ...]
    # The time column to sort by. With None, the jobs are sorted by id alone.
    time: str | None = None
    newest_first: bool = False

    @property
    def order(self) -> str:
        return f"{self.time} {'DESC' if self.newest_first else 'ASC'}, id" if self.time else "id"

    @property
    def beyond(self) -> str:
        """The condition that a row comes after `:at` and `:id`."""
        if not self.time:
            return "id > :id"
        later = "<" if self.newest_first else ">"
        return f"{self.time} {later}= :at AND ({self.time} {later} :at OR id > :id)"


# The sections that matter most to an operator come first. Pending and queued jobs share a section.
# Otherwise a job would jump within the list each time that a relay published it.
_SECTIONS = (
    _Section((RUNNING,), "started_at"),
    _Section((JobState.FAILED,), "ended_at", newest_first=True),
    _Section((QUEUED, PENDING)),
    _Section((JobState.NO_RESOURCE,), "ended_at", newest_first=True),
    _Section((JobState.EXPIRED,), "ended_at", newest_first=True),
    _Section((JobState.CANCELLED,), "ended_at", newest_first=True),
    _Section((JobState.SUCCEEDED,), "ended_at", newest_first=True),
)
STATES = tuple(state for section in _SECTIONS for state in section.states)

SETTINGS = "SET LOCAL jit = off; SET LOCAL work_mem = '64MB';"
_CONDITIONS = {
    "task": "task = :task",
    "task_patterns": "task LIKE ANY(:task_patterns) AND NOT task ^@ 'celery.'",
    "queue": "queue = :queue",
    "worker": "worker = :worker",
    "error": "error LIKE :error_pattern",
    "tags": "id IN (SELECT id FROM taskqueues.payloads WHERE tags @> CAST(:tags AS jsonb))",
    "ids": "id = ANY(:ids)",
}
# The name of a routed queue begins with its pool, but that is shortened and has some characters
# replaced. So the name only narrows the search. If the queue is no longer registered, the job's own
# route decides.
_POOL = "coalesce({} -> 'pool' ->> 0, 'id:*') = :pool"
_OWN_DIMENSIONS = "coalesce(route -> 'slices' -> CAST(slice AS int), route) -> 'dimensions'"
_IN_POOL = f"""queue ^@ :pool_prefix AND (
    queue IN (SELECT name FROM taskqueues.queues WHERE {_POOL.format("dimensions")})
    OR queue NOT IN (SELECT name FROM taskqueues.queues) AND (
        SELECT {_POOL.format(_OWN_DIMENSIONS)} FROM taskqueues.payloads WHERE id = {{table}}.id))
"""
# No job that has ended meets these.
_LIVE_CONDITIONS = {
    "waiting_for": f"""due_at > taskqueues.now() AND id IN (
        SELECT job_id FROM taskqueues.awaited WHERE target = '{EVENT}' || :waiting_for)""",
    "started_before": "started_at < :started_before",
}
_ERRORS = text("SELECT id, error FROM taskqueues.ended_jobs WHERE id = ANY(:ids)")
_FEW_MATCHES = 50_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TOKEN = re.compile(rf"([0-{len(_SECTIONS) - 1}])\.([0-9]{{1,17}})\.(.+)")
_ENDED_WITHIN = {"since": "ended_at >= :since", "until": "ended_at <= :until"}
# The time filters for live jobs. `created_at` is in `payloads`, and usually few jobs fall outside
# the range, so it is faster to exclude those than to look up all the others. The test of `due_at`
# is a cheap first filter. A job is never due before it was enqueued, except that a requeue can move
# its due time back a microsecond, which the extra second allows for.
_UNLESS = "NOT EXISTS (SELECT FROM taskqueues.payloads WHERE id = live_jobs.id AND created_at {})"
_ENQUEUED_WITHIN = {
    "since": f"due_at >= :since - interval '1 second' AND {_UNLESS.format('< :since')}",
    "until": _UNLESS.format("> :until"),
}


class Pool(NamedTuple):
    """A pool, as the metrics name it."""

    name: str
    # What the names of its routed queues begin with. None if the pool is a plain queue.
    prefix: str | None


class Filter(NamedTuple):
    states: tuple[JobState, ...] = STATES
    task: str | None = None
    queue: str | None = None
    worker: str | None = None
    tags: dict[str, str] | None = None
    error: str | None = None
    # Matches exactly the `cause` by which `failures` groups jobs.
    cause: str | None = None
    # The range in which a job ended. For a job that has not ended, the range in which it was
    # enqueued.
    since: datetime | None = None
    until: datetime | None = None
    pool: Pool | None = None
    ids: list[str] | None = None
    # The name of an event. With this, `states` must have only waiting ones.
    waiting_for: str | None = None
    # With this, `states` must have only RUNNING.
    started_before: datetime | None = None
    # If false, jobs of the library's own tasks are left out, unless a task, a queue or a pool is
    # given.
    with_system: bool = True
    # If true, `count` and `select` also take the cancelled jobs whose tasks still run.
    with_stopping: bool = False
    # For a gateway token: the tasks that it may send, as patterns for LIKE.
    task_patterns: list[str] | None = None

    def among(self, states: Sequence[JobState]) -> "Filter":
        return self._replace(states=tuple(state for state in self.states if state in states))

    @property
    def params(self) -> dict[str, object]:
        # LIKE is quicker than `strpos`.
        literal = re.sub(r"[\\%_]", r"\\\g<0>", self.error or "")
        own = {"tags": json.dumps(self.tags), "error_pattern": f"%{literal}%"}
        params = {**self._asdict(), **own, "system": list(SYSTEM_QUEUES)}
        if self.pool:
            params["pool"], params["pool_prefix"] = self.pool
        return params

    def where(self, *states: JobState) -> str:
        """Return the WHERE condition. `states` must be all live ones, or all ended ones."""
        conditions = [sql for name, sql in _CONDITIONS.items() if getattr(self, name) is not None]
        bounds = _ENQUEUED_WITHIN if states[0] in LIVE else _ENDED_WITHIN
        conditions += [each for name, each in bounds.items() if getattr(self, name)]
        if self.cause is not None:
            is_cause = "state <> 'succeeded' AND coalesce(cause, '') = :cause"
            conditions.append("false" if states[0] in LIVE else is_cause)
        for name, condition in _LIVE_CONDITIONS.items():
            if getattr(self, name) is not None:
                conditions.append(condition if states[0] in LIVE else "false")
        if self.pool and self.pool.prefix:
            table = "live_jobs" if states[0] in LIVE else "ended_jobs"
            conditions.append(_IN_POOL.format(table=table))
        elif self.pool:
            conditions.append("queue = substr(:pool, length('queue:') + 1)")
        if not self.with_system and (self.task, self.queue, self.pool) == (None, None, None):
            conditions.append("queue <> ALL(:system)")
        in_states = " OR ".join(map(is_in, states)) if states[0] in LIVE else is_in(*states)
        return " AND ".join([f"({in_states})", *conditions])


class Position(NamedTuple):
    """A pagination cursor: a job's sort key in the list.

    It stays valid even if that job changes state or is pruned.
    """

    section: int
    at: datetime | None
    id: str

    @classmethod
    def of(cls, job: Job) -> "Position":
        number, section = next(each for each in enumerate(_SECTIONS) if job.state in each[1].states)
        return cls(number, getattr(job, section.time) if section.time else None, job.id)

    @classmethod
    def parse(cls, token: str) -> "Position":
        if found := _TOKEN.fullmatch(token):
            at = _EPOCH + timedelta(microseconds=int(found[2]))
            return cls(int(found[1]), at, check_name(unquote(found[3]), "the id in `after`"))
        raise TaskQueuesError(f"after is {show(token)}; give what the previous page ended with")

    def __str__(self) -> str:
        """Return a token that needs no quoting in a shell."""
        microseconds = ((self.at or _EPOCH) - _EPOCH) // timedelta(microseconds=1)
        return f"{self.section}.{microseconds}.{quote(self.id, safe='')}"


class Selection(NamedTuple):
    """The jobs that matched at one moment."""

    counts: Counter[JobState]
    # The jobs' ids, joined by newlines. A million ids take much less time and memory in a few long
    # strings than in a list.
    texts: list[str]

    def ids(self) -> set[str]:
        return {job_id for lines in self.texts for job_id in lines.split("\n")}


class FailureGroup(NamedTuple):
    task: str
    state: str
    cause: str
    jobs: int
    first_at: datetime
    last_at: datetime
    example_id: str


def find(
    sql: Sql,
    which: Filter,
    limit: int,
    after: Position | None = None,
    *,
    matches: int | None = None,
) -> list[Job]:
    """Return up to `limit` matching jobs that come after the position `after`.

    If the caller has counted all the matches, passing that as `matches` allows a faster plan.
    """
    # PostgreSQL assumes that the jobs with a tag are spread evenly, so it would scan in list order
    # until it has found enough. If they are all old, that reads every job. So if few jobs match,
    # OFFSET 0 makes it find all the matches first, and sort them afterwards.
    is_rare = which.tags and matches is not None and matches <= _FEW_MATCHES
    found: list[Job] = []
    for number, section in enumerate(_SECTIONS):
        wanted = which.among(section.states).states
        if not wanted or len(found) == limit or (after and number < after.section):
            continue
        where, params = which.where(*wanted), which.params
        if after and number == after.section:
            where, params = f"{where} AND {section.beyond}", params | after._asdict()
        statement = text(f"""{SETTINGS}
            SELECT {JOB} FROM (
                SELECT * FROM (
                    {LIVE_ROWS if wanted[0] in LIVE else ENDED_ROWS} WHERE {where}
                    {"OFFSET 0" if is_rare else ""}) AS matching
                ORDER BY {section.order} LIMIT :limit) AS job,
            LATERAL (
                SELECT created_at, tags FROM taskqueues.payloads WHERE id = job.id LIMIT 1
            ) AS payload
            ORDER BY {section.order}
        """)
        found += sql.rows(as_job, statement, **params, limit=limit - len(found))
    return found


def count(sql: Sql, which: Filter) -> Counter[JobState]:
    """Count the matching jobs by state, in the order of the list."""
    rows = " UNION ALL ".join(
        f"SELECT {state}, count(*) {rows} GROUP BY 1" for state, rows in _rows(which)
    )
    found = sql.mapping(dict[str, int], text(SETTINGS + rows), **which.params) if rows else {}
    return _in_order(found)


def count_up_to(sql: Sql, which: Filter, most: int) -> Counter[JobState]:
    """Like `count`, but stop at `most` jobs in each state. Counting a million takes 0.25 s."""
    parts = []
    for state in which.states:
        # Without the order, PostgreSQL may read the whole table to find a state's first jobs.
        table, order = ("live_jobs", "") if state in LIVE else ("ended_jobs", "ORDER BY ended_at")
        rows = f"SELECT FROM taskqueues.{table} WHERE {which.where(state)} {order} LIMIT :most"
        parts.append(f"SELECT '{state}', count(*) FROM ({rows}) AS job HAVING count(*) > 0")
    statement = text(SETTINGS + " UNION ALL ".join(parts))
    return _in_order(sql.mapping(dict[str, int], statement, **which.params, most=most))


def select(sql: Sql, which: Filter) -> Selection:
    rows = " UNION ALL ".join(
        f"SELECT {state}, count(*), string_agg(id, chr(10)) {rows} GROUP BY 1"
        for state, rows in _rows(which)
    )
    found = sql.fetch(text(SETTINGS + rows), which.params).rows if rows else []
    counts = _in_order({state: jobs for state, jobs, _ in found})
    return Selection(counts, [ids for _, _, ids in found])


def lock_live(sql: Sql, which: Filter, ids: Sequence[str]) -> list[str]:
    """Lock those of these jobs that are live and match, and return their ids.

    One statement finds and locks them, since a chain's short step may be over before a second.
    """
    which = which._replace(ids=list(ids if which.ids is None else set(ids) & set(which.ids)))
    rows = f"taskqueues.live_jobs WHERE {which.where(*which.among(LIVE).states)}"
    statement = text(f"SELECT id FROM {rows} ORDER BY id FOR UPDATE")
    return sql.values(str, statement, **which.params)


def failures(sql: Sql, which: Filter) -> list[FailureGroup]:
    """Group the failed, expired and `no_resource` jobs by task, state and cause, latest first."""
    for _, rows in _rows(which.among(FAILURES)):
        statement = text(f"""{SETTINGS}
            SELECT task, state, coalesce(cause, '') AS cause, count(*) AS jobs,
                min(ended_at) AS first_at, max(ended_at) AS last_at, max(id) AS example_id
            {rows} GROUP BY 1, 2, 3 ORDER BY last_at DESC, 1, 2, 3
        """)
        return sql.rows(FailureGroup, statement, **which.params)
    return []


def examples(sql: Sql, groups: Sequence[FailureGroup]) -> dict[str, str]:
    """Map the id of each group's example job to the line of its error that names the exception."""
    errors = sql.mapping(dict[str, str], _ERRORS, ids=[group.example_id for group in groups])
    return {group.example_id: exception_line(errors.get(group.example_id)) for group in groups}


def _in_order(counts: dict[str, int]) -> Counter[JobState]:
    return Counter({state: counts[state] for state in STATES if state in counts})


def _rows(which: Filter) -> Iterator[tuple[str, str]]:
    """Yield, for each table with matching rows, the expression for a state and the FROM clause."""
    if live := which.among(LIVE).states:
        yield LIVE_STATE, f"FROM taskqueues.live_jobs WHERE {which.where(*live)}"
    if ended := which.among(ENDED).states:
        yield "state", f"FROM taskqueues.ended_jobs WHERE {which.where(*ended)}"
    if which.with_stopping:
        cancelled = which.where(JobState.CANCELLED)
        yield "state", f"FROM taskqueues.ended_jobs WHERE {IS_STOPPING} AND {cancelled}"


def names_in_use(sql: Sql) -> dict[str, list[str]]:
    return sql.mapping(dict[str, list[str]], _IN_USE, ended=list(map(str, ENDED)))
