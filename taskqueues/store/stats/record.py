"""Adding the attempts that have ended, and the present backlog, to the history."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db import clock
from taskqueues.db.engine import Database
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.attempts import Outcome
from taskqueues.model.histogram import BOUNDS, one_in
from taskqueues.model.parsing.durations import DAY
from taskqueues.store.lifecycle.transitions import ENDED, is_in
from taskqueues.store.queries import report
from taskqueues.store.stats.tables import KEPT, KINDS, MINUTE
from taskqueues.store.system import SYSTEM_QUEUES

# A day has at most this many names of each kind. Further ones are counted under `OTHER`.
MOST_NAMES, OTHER = 1000, "(other)"
# An attempt's end time is set shortly before it commits, so the latest seconds are left for later.
COMMIT_SECONDS = 3
_AT_A_TIME = timedelta(hours=1)

# Catching up can take longer than the user's timeout, and would then never succeed.
_LOCK_CURSOR = text("""SET LOCAL statement_timeout = 0;
    INSERT INTO taskqueues.stats_cursor VALUES (true, least(
        taskqueues.now() - interval '1 day',
        (SELECT min(ended_at) FROM taskqueues.ended_jobs WHERE state = 'succeeded')
            - interval '1 second'))
    ON CONFLICT (is_only) DO UPDATE SET is_only = true RETURNING recorded_until
""")
_MOVE_CURSOR = text("UPDATE taskqueues.stats_cursor SET recorded_until = :until")
# A job that keeps its place after an interruption keeps its due time too. Its wait begins only when
# its last attempt ended.
_WAITS_FROM = """CASE WHEN {number} > 1 THEN greatest(due_at, (
    SELECT ended_at FROM taskqueues.attempts AS earlier
    WHERE earlier.job_id = {id} AND earlier.number = {number} - 1)) ELSE due_at END"""
_IS_NEW = "ended_at > :after AND ended_at <= :until AND queue <> ALL(:system)"
_IS_BATCH = "task IN (SELECT task FROM taskqueues.batch_tasks)"
# Short jobs that were claimed and committed together have the same times, so each gets its share of
# those, unless they have run at once on an event loop. If the task is unknown here, only a short
# time is shared. A batch's jobs have each run for the whole time, but have taken up one place.
# A batch that is split commits in parts, which have one token and one start. So each part has used
# the place only since the part before it. That one may have been recorded by an earlier run. No
# index has the token, so `recorded` looks for it only in the last 10 minutes.
_ENDED = text(f"""SET LOCAL jit = off; SET LOCAL work_mem = '64MB';
    WITH alike AS (
        SELECT task, queue, state, outcome, token, started_at, ended_at, count(*) AS jobs,
            width_bucket(waited, CAST(:bounds AS float8[])) AS wait_bucket, max(waited) AS waited
        FROM (
            SELECT *, date_part('epoch', coalesce(started_at, ended_at) - waits_from) AS waited
            FROM (
                SELECT task, queue, state, outcome, attempt_token AS token, ended_at,
                    CASE WHEN outcome IS NOT NULL THEN started_at END AS started_at,
                    {_WAITS_FROM.format(id="job.id", number="job.attempts")} AS waits_from
                FROM taskqueues.ended_jobs AS job
                WHERE {is_in(*ENDED)} AND {_IS_NEW}
                    AND (outcome IS NOT NULL OR state <> 'cancelled')
                UNION ALL
                SELECT task, queue, NULL, outcome, token, ended_at, started_at,
                    {_WAITS_FROM.format(id="attempt.job_id", number="attempt.number")}
                FROM taskqueues.attempts AS attempt WHERE {_IS_NEW}) AS attempt
            OFFSET 0) AS attempt
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 9),
    oldest_batch AS (
        SELECT min(greatest(started_at, CAST(:after AS timestamptz) - interval '10 minutes')) AS at
        FROM alike WHERE started_at < :after AND {_IS_BATCH}),
    recorded AS (
        SELECT token, max(ended_at) AS last_recorded_at FROM (
            SELECT attempt_token AS token, task, ended_at FROM taskqueues.ended_jobs
            WHERE {is_in(*ENDED)}
            UNION ALL
            SELECT token, task, ended_at FROM taskqueues.attempts) AS attempt
        WHERE ended_at > (SELECT at FROM oldest_batch) AND ended_at <= :after AND {_IS_BATCH}
        GROUP BY token),
    timed AS (
        SELECT *, CASE WHEN is_set AND NOT is_batch THEN took / together ELSE took END AS ran,
            CASE WHEN is_batch AND token IS NOT NULL AND last_part_at > started_at
                    THEN date_part('epoch', ended_at - last_part_at) / together
                WHEN is_set OR is_batch THEN took / together ELSE took END AS busy
        FROM (
            SELECT *, date_part('epoch', ended_at - started_at) AS took,
                task = ANY(:plain_tasks) OR (
                    ended_at < started_at + interval '0.1 seconds' AND task <> ALL(:async_tasks))
                    AS is_set,
                CAST(sum(jobs) OVER (PARTITION BY token, ended_at) AS float8) AS together,
                coalesce(max(ended_at) OVER (
                    PARTITION BY token ORDER BY ended_at GROUPS BETWEEN 1 PRECEDING AND 1 PRECEDING
                ), last_recorded_at) AS last_part_at,
                {_IS_BATCH} AS is_batch
            FROM alike LEFT JOIN recorded USING (token)) AS alike)
    SELECT CAST(floor(date_part('epoch', ended_at) / {MINUTE}) AS bigint) * {MINUTE} AS minute,
        task, queue, state, outcome, wait_bucket,
        width_bucket(ran, CAST(:bounds AS float8[])) AS run_bucket,
        CAST(sum(jobs) AS bigint) AS jobs, coalesce(sum(busy * jobs), 0) AS busy,
        max(waited) AS longest_wait, coalesce(max(ran), 0) AS longest_run
    FROM timed GROUP BY 1, 2, 3, 4, 5, 6, 7
""")
_NAMES = text(f"""{BY_PROBES}
    SELECT name FROM taskqueues.stats
    WHERE kind = :kind AND step = {DAY} AND starts_at = to_timestamp(:day)
""")
_FORGET = text("""
    DELETE FROM taskqueues.stats WHERE kind = ANY(:kinds) AND step = :step AND starts_at < :before
""")


@dataclass
class _Row:
    succeeded: int = 0
    failed: int = 0
    expired: int = 0
    retried: int = 0
    busy: float = 0
    waits: int = 0
    runs: int = 0
    longest_wait: float = 0
    longest_run: float = 0
    backlog: int = 0
    oldest_wait: float = 0

    def add(self, other: "_Row") -> None:
        """Add the figures of another task or queue, or of another time."""
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in _LARGEST:
            setattr(self, name, max(getattr(self, name), getattr(other, name)))


_LARGEST = ("longest_wait", "longest_run", "oldest_wait")
_SUMMED = [each.name for each in fields(_Row) if each.name not in _LARGEST]
# The backlogs of several queues add up, but of several times only the largest counts.
_MERGED = [f"{x} = stats.{x} + excluded.{x}" for x in _SUMMED if x != "backlog"] + [
    f"{x} = greatest(stats.{x}, excluded.{x})" for x in (*_LARGEST, "backlog", "label")
]
_ADD = text(f"""
    INSERT INTO taskqueues.stats
    SELECT * FROM json_populate_recordset(CAST(NULL AS taskqueues.stats), :rows)
    ON CONFLICT (kind, step, starts_at, name) DO UPDATE SET {", ".join(_MERGED)}
""")


class _Alike(NamedTuple):
    minute: int
    task: str
    queue: str
    state: str | None
    outcome: str | None
    wait_bucket: int
    run_bucket: int | None
    jobs: int
    busy: float
    longest_wait: float
    longest_run: float


class Place(NamedTuple):
    """Where a queue belongs: its pool, and its dimensions as text if it has some."""

    pool: str
    label: str | None


# For each task that this process knows.
IsAsync = Mapping[str, bool]
Describe = Callable[[Sql, Collection[str]], Mapping[str, Place]]
# By the start of a minute in Unix time, a task or None, and a queue.
_Found = Mapping[tuple[int, str | None, str], _Row]


def record_ended(db: Database, describe: Describe, is_async: IsAsync) -> None:
    """Add all that has ended up to `COMMIT_SECONDS` ago. Several may call this at once."""
    until = clock.now(db) - timedelta(seconds=COMMIT_SECONDS)
    while db.transact(lambda transaction: _add_some(transaction, describe, is_async, until)):
        continue


def record(db: Database, describe: Describe, is_async: IsAsync) -> None:
    """Add what has ended and what is waiting, and delete the rows that are too old."""
    record_ended(db, describe, is_async)
    now = clock.now(db)
    minute = int(now.timestamp()) // MINUTE * MINUTE
    backlog: _Found = {
        (minute, None, each.queue): _Row(
            backlog=each.pending + each.queued, oldest_wait=(now - each.oldest).total_seconds()
        )
        for each in report.backlog(db)
        if each.oldest and each.queue not in SYSTEM_QUEUES
    }

    def finish(transaction: Transaction) -> None:
        transaction.execute(_LOCK_CURSOR)
        _store(transaction, backlog, describe)
        for step, kept in KEPT.items():
            before = now - timedelta(seconds=kept + step)
            transaction.execute(_FORGET, kinds=list(KINDS), step=step, before=before)

    db.transact(finish)


def _add_some(
    transaction: Transaction, describe: Describe, is_async: IsAsync, until: datetime
) -> bool:
    """Add up to an hour's attempts, and return whether there are more."""
    [after] = transaction.values(datetime, _LOCK_CURSOR)
    if after >= until:
        return False
    after = max(after, until - timedelta(seconds=KEPT[DAY]))
    end = min(after + _AT_A_TIME, until)
    given = {"after": after, "until": end, "bounds": BOUNDS, "system": list(SYSTEM_QUEUES)}
    given["async_tasks"] = [task for task in is_async if is_async[task]]
    given["plain_tasks"] = [task for task in is_async if not is_async[task]]
    found = defaultdict[tuple[int, str | None, str], _Row](_Row)
    for each in map(_Alike._make, transaction.fetch(_ENDED, given).rows):
        _count(found[each.minute, each.task, each.queue], each)
    _store(transaction, found, describe)
    transaction.execute(_MOVE_CURSOR, until=end)
    return end < until


def _count(row: _Row, alike: _Alike) -> None:
    jobs = alike.jobs
    if alike.state == "succeeded":
        row.succeeded += jobs
    elif alike.state == "failed" or alike.outcome == Outcome.FAILED:
        row.failed += jobs
    elif alike.state in ("expired", "no_resource"):
        row.expired += jobs
    elif alike.outcome in (Outcome.RETRIED, Outcome.LOST):
        row.retried += jobs
    row.waits += jobs * one_in(alike.wait_bucket)
    if alike.run_bucket is not None:
        row.runs += jobs * one_in(alike.run_bucket)
    row.busy += alike.busy
    row.longest_wait = max(row.longest_wait, alike.longest_wait)
    row.longest_run = max(row.longest_run, alike.longest_run)


def _store(transaction: Transaction, found: _Found, describe: Describe) -> None:
    if not found:
        return
    places = describe(transaction, {queue for _, _, queue in found})
    names_of_day: dict[tuple[str, int], set[str]] = {}
    rows = defaultdict[tuple[str, int, int, str], _Row](_Row)
    for (minute, task, queue), row in found.items():
        for kind, name in zip(KINDS, (task, queue, places[queue].pool), strict=True):
            if name is None:
                continue
            if (key := (kind, minute // DAY * DAY)) not in names_of_day:
                names_of_day[key] = set(transaction.values(str, _NAMES, kind=kind, day=key[1]))
            if len(names := names_of_day[key]) < MOST_NAMES:
                names.add(name)
            for step in KEPT:
                rows[kind, step, minute // step * step, name if name in names else OTHER].add(row)
    listed = [
        vars(row)
        | {"kind": kind, "step": step, "starts_at": datetime.fromtimestamp(at, UTC).isoformat()}
        | {
            "name": name,
            "label": places[name].label if kind == "queue" and name in places else None,
        }
        for (kind, step, at, name), row in rows.items()
    ]
    transaction.execute(_ADD, rows=json.dumps(listed, ensure_ascii=False))
