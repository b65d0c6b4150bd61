"""A job's attempts.

The running attempt is in the job's row of `live_jobs`, and the attempt that ended the job is in its
row of `ended_jobs`. Earlier ones are in `attempts`.
"""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import Attempt

# A job keeps this many of its latest attempts, with their logs. It also keeps all that ended in a
# wait, since each of those did a part of the function's work.
KEPT_ATTEMPTS = 25

# The logs go one attempt sooner, to make room for the log of the attempt that follows.
_KEEP = f"""
    WITH kept AS (
        INSERT INTO taskqueues.attempts (
            job_id, number, worker, started_at, ended_at, outcome, error, token, devices,
            task, queue, due_at)
        {{attempts}} RETURNING job_id, number, outcome),
    old AS (
        SELECT old.* FROM kept, LATERAL (
            SELECT job_id, number, row_number() OVER (ORDER BY number DESC) AS age
            FROM taskqueues.attempts
            WHERE job_id = kept.job_id AND outcome <> '{Outcome.SUSPENDED}') AS old
        WHERE kept.number >= {KEPT_ATTEMPTS} AND kept.outcome <> '{Outcome.SUSPENDED}'),
    gone AS (
        DELETE FROM taskqueues.attempts
        WHERE (job_id, number) IN (SELECT job_id, number FROM old WHERE age >= {KEPT_ATTEMPTS}))
    DELETE FROM taskqueues.log_chunks AS log USING old
    WHERE log.job_id = old.job_id AND attempt = number AND age >= {KEPT_ATTEMPTS - 1}
"""
_RECORD = Prepared(
    "record_attempts",
    _KEEP.format(
        attempts="""
        SELECT id, attempts, worker, started_at, taskqueues.now(), given.outcome, given.error,
            token, devices, task, queue, due_at
        FROM unnest(:ids, :outcomes, :errors) AS given (id, outcome, error)
        JOIN taskqueues.live_jobs USING (id) WHERE token IS NOT NULL
        """
    ),
    BY_PROBES,
    **dict.fromkeys(("ids", "outcomes", "errors"), "text[]"),
)
_RECORD_LAST = text(
    BY_PROBES
    + _KEEP.format(
        attempts="""
        SELECT id, attempts, worker, started_at, ended_at, outcome, error, attempt_token, devices,
            task, queue, due_at
        FROM taskqueues.ended_jobs WHERE id = ANY(:ids) AND outcome IS NOT NULL
        """
    )
)
_READ = text(f"""
    SELECT number, worker, started_at, ended_at, outcome, error,
        coalesce(devices, '{{}}') AS devices
    FROM (
        SELECT number, worker, started_at, ended_at, outcome, error, devices
        FROM taskqueues.attempts WHERE job_id = :id
        UNION ALL
        SELECT attempts, worker, started_at, NULL, NULL, NULL, devices
        FROM taskqueues.live_jobs WHERE id = :id AND token IS NOT NULL
        UNION ALL
        SELECT attempts, worker, started_at, ended_at, outcome, error, devices
        FROM taskqueues.ended_jobs WHERE id = :id AND outcome IS NOT NULL
        ORDER BY number DESC LIMIT {KEPT_ATTEMPTS}) AS latest
    ORDER BY number
""")
_OLDER = text("SELECT number, outcome FROM taskqueues.attempts WHERE job_id = :id ORDER BY number")
_OUTCOMES_UNDER = text(f"""{BY_PROBES}
    SELECT id, outcome FROM taskqueues.ended_jobs WHERE id = ANY(:ids) AND attempt_token = :token
    UNION ALL
    SELECT job_id, outcome FROM taskqueues.attempts WHERE job_id = ANY(:ids) AND token = :token
""")


def already_settled(sql: Sql, token: str, endings: Sequence[Ending]) -> set[str]:
    """Return the ids of the jobs whose attempt under `token` is recorded with the same outcome."""
    ids = [ending.id for ending in endings]
    recorded = sql.mapping(dict[str, str], _OUTCOMES_UNDER, ids=ids, token=token) if ids else {}
    return {ending.id for ending in endings if recorded.get(ending.id) == ending.outcome}


def read(sql: Sql, job_id: str) -> list[Attempt]:
    return sql.rows(Attempt, _READ, id=job_id)


def earlier_outcomes(sql: Sql, job_id: str) -> dict[int, str]:
    """Return the outcome of each attempt that is kept and did not end the job, by its number."""
    return sql.mapping(dict[int, str], _OLDER, id=job_id)


def record(sql: Sql, endings: Sequence[Ending]) -> None:
    """Copy the running jobs' attempts to `attempts`. Call it before they become pending again."""
    sql.execute(
        _RECORD,
        ids=[ending.id for ending in endings],
        outcomes=[ending.outcome.value for ending in endings],
        errors=[sql.storable(ending.error) for ending in endings],
    )


def record_last(sql: Sql, ids: Sequence[str]) -> None:
    """Copy the jobs' last attempts to `attempts`. Call it before they leave `ended_jobs`."""
    sql.execute(_RECORD_LAST, ids=list(ids))
