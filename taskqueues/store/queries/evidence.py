"""The queries with which `matching/probation/` decides whether a machine is broken.

It compares a bot's *streak*, the jobs that the bot has failed since its last success, with how
similar jobs have fared on other bots.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.lifecycle.transitions import RUNNING, is_in

_MOST_SUCCESSES = 2000

# A job's *traits*: its task and its tags, by which it counts as similar to other jobs. The alias
# `payload` must be the job's row of `payloads`.
_TRAITS = """ARRAY(
    SELECT 'task:' || payload.task
    UNION ALL SELECT 'tag:' || key || '=' || value FROM jsonb_each_text(payload.tags))"""

# Two subqueries for `matching/probation/streaks.py`. The first returns the finished attempt of the
# job `:id` that had the token `:token`.
SETTLED_ATTEMPT = f"""(
    SELECT payload.id, started_at, ended_at, {_TRAITS} AS traits
    FROM taskqueues.payloads AS payload, (
        SELECT started_at, ended_at FROM taskqueues.ended_jobs
        WHERE id = :id AND attempt_token = :token
        UNION ALL
        SELECT started_at, ended_at FROM taskqueues.attempts
        WHERE job_id = :id AND token = :token LIMIT 1) AS times
    WHERE payload.id = :id)"""
SUCCESSES = """(
    SELECT id, task, queue, worker, devices, started_at, ended_at FROM taskqueues.ended_jobs
    WHERE state = 'succeeded')"""
# For `matching/detours.py`.
LATEST_SUCCESSES = f"({SUCCESSES} ORDER BY ended_at DESC LIMIT {_MOST_SUCCESSES})"

_RUNS = text(f"""{BY_PROBES}
    SELECT worker AS node, devices, date_part('epoch', taskqueues.now() - started_at) AS began_ago,
        date_part('epoch', taskqueues.now() - ended_at) AS succeeded_ago,
        {_TRAITS} @> CAST(:traits AS text[]) AS is_alike
    FROM (
        SELECT id, worker, devices, started_at, NULL AS ended_at FROM taskqueues.live_jobs
        WHERE {is_in(RUNNING)} AND queue = ANY(:queues) AND lease_expires_at > taskqueues.now()
        UNION ALL (
            SELECT id, worker, devices, started_at, ended_at FROM {SUCCESSES} AS success
            WHERE queue = ANY(:queues) AND started_at IS NOT NULL
                AND ended_at > taskqueues.now() - :seconds * interval '1 second'
            ORDER BY ended_at DESC LIMIT {_MOST_SUCCESSES})) AS run
    JOIN taskqueues.payloads AS payload USING (id)
""")


class GoodAttempt(NamedTuple):
    """An attempt that has succeeded, or is still running."""

    node: str
    devices: dict[str, list[str]] | None
    began_ago: float
    succeeded_ago: float | None
    # True if the job has all the `traits` that were passed to `good_runs`.
    is_alike: bool


def good_runs(
    sql: Sql, queues: Collection[str], traits: list[str], seconds: float
) -> list[GoodAttempt]:
    """Return these queues' running attempts, and those that succeeded in the last `seconds`."""
    return sql.rows(GoodAttempt, _RUNS, queues=list(queues), traits=traits, seconds=seconds)
