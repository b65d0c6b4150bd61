"""Counting the jobs that ended in some stretch of time, for the metrics."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.store.lifecycle.transitions import ENDED, is_in

_TALLY = text(f"""SET LOCAL jit = off;
    SELECT task, state, width_bucket(ran, CAST(:bounds AS float8[])) AS run_bucket,
        width_bucket(waited, CAST(:bounds AS float8[])) AS wait_bucket,
        count(*) AS jobs, sum(ran) AS run_seconds, sum(waited) AS wait_seconds
    FROM (
        SELECT task, state,
            CASE WHEN outcome IS NOT NULL THEN date_part('epoch', ended_at - started_at) END AS ran,
            CASE WHEN outcome IS NOT NULL THEN date_part('epoch', started_at - due_at) END AS waited
        FROM taskqueues.ended_jobs
        WHERE {is_in(*ENDED)} AND ended_at > :after AND ended_at <= :until) AS job
    GROUP BY 1, 2, 3, 4
""")


class Tally(NamedTuple):
    """Ended jobs, counted. Times are of their last attempts, or None if they ended waiting."""

    task: str
    state: str
    # Histogram buckets: how many of `bounds` are at or below the time.
    run_bucket: int | None
    wait_bucket: int | None
    jobs: int
    run_seconds: float | None
    wait_seconds: float | None


def ended_between(
    sql: Sql, after: datetime, until: datetime, bounds: Sequence[float]
) -> list[Tally]:
    return sql.rows(Tally, _TALLY, after=after, until=until, bounds=list(bounds))
