"""Results, in Celery's format.

A job's result is in its row of `live_jobs` or `ended_jobs`. The table `results` holds those that
have no job, such as the results of plain Celery tasks and of steps that never ran.
"""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Column, Index, Table, Text, text

from taskqueues.db.prepared import Prepared
from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import Result

# Results that have no job: those of plain Celery messages, of saved groups, and of steps that never
# ran because an earlier one failed.
results = Table(
    "results",
    metadata,
    Column("id", Name, primary_key=True),
    Column("status", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("stored_at", Moment, nullable=False),
    # For a step that never ran: the job or the chord whose failure stopped it.
    Column("cause_id", Name),
    Index("results_stored", "stored_at"),
)

# Joins that find the result for `wanted.id`. It normally comes from the job's own row. It comes
# from the table `results` if there is no such job, or if the job was replaced and so has the status
# IGNORED.
LOOK_UP = """
    LEFT JOIN taskqueues.live_jobs AS live ON live.id = wanted.id
    LEFT JOIN taskqueues.ended_jobs AS ended ON ended.id = wanted.id
    LEFT JOIN taskqueues.results AS other ON other.id = wanted.id
        AND live.id IS NULL AND (ended.id IS NULL OR ended.status = 'IGNORED')
"""
STATUS = "coalesce(other.status, ended.status, live.status, 'PENDING')"
RECORD = "coalesce(other.result, ended.result, live.result)"
FAILED = ("FAILURE", "REVOKED")
READY = ("SUCCESS", *FAILED)

_READ = Prepared(
    "results",
    f"SELECT wanted.id, {STATUS}, {RECORD} FROM unnest(:ids) AS wanted (id) {LOOK_UP}",
    BY_PROBES,
    ids="text[]",
)
_STORE = text("""
    INSERT INTO taskqueues.results (id, status, result, cause_id, stored_at)
    SELECT *, taskqueues.now() FROM unnest(
        CAST(:ids AS text[]), CAST(:statuses AS text[]), CAST(:records AS text[]),
        CAST(:causes AS text[]))
    ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, result = excluded.result, cause_id = excluded.cause_id,
            stored_at = excluded.stored_at
""")
_PROGRESS = text("""
    UPDATE taskqueues.live_jobs SET status = :status, result = :record
    WHERE id = :id AND token = coalesce(:token, token) RETURNING 1
""")
_DELETE = text("DELETE FROM taskqueues.results WHERE id = ANY(:ids)")
_FORGET = text("""
    WITH other AS (DELETE FROM taskqueues.results WHERE id = ANY(:ids))
    UPDATE taskqueues.ended_jobs SET status = NULL, result = NULL WHERE id = ANY(:ids)
""")


def read(sql: Sql, result_ids: Collection[str]) -> dict[str, Result]:
    rows = sql.fetch(_READ, {"ids": result_ids}).rows if result_ids else ()
    return {result_id: Result(status, record) for result_id, status, record in rows}


def delete(sql: Sql, result_ids: Sequence[str]) -> None:
    """Delete these ids from the table `results`. Results in jobs' own rows stay."""
    sql.execute(_DELETE, ids=list(result_ids))


def store(sql: Sql, results: Mapping[str, Result]) -> None:
    if ids := sorted(results):  # sorted, so that two writers cannot deadlock
        statuses, records, cause_ids = zip(*map(results.__getitem__, ids), strict=True)
        sql.execute(
            _STORE, ids=ids, statuses=list(statuses), records=list(records), causes=list(cause_ids)
        )


def store_progress(sql: Sql, job_id: str, token: str | None, progress: Result) -> bool:
    """Store a running job's progress. Return False if it is not running under `token`.

    If `token` is None, any running attempt matches. That is for a thread that the task has started,
    which does not know the token.
    """
    return bool(sql.execute(_PROGRESS, id=job_id, token=token, **progress._asdict()))


def forget(sql: Sql, result_ids: Sequence[str]) -> None:
    sql.execute(_FORGET, ids=list(result_ids))
