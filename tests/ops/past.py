"""Writing ended jobs straight into the tables, so that a test can have a past."""

from taskqueues.matching import pools
from taskqueues.store.stats.record import record

_ENDED = """
    WITH made AS (
        SELECT CAST(gen_random_uuid() AS text) AS id, taskqueues.now()
            - (:ago + :over * CAST(n AS float8) / :jobs) * interval '1 second' AS ended_at,
            :ran * (1 + :spread * (mod(n * 7, 11) - 5) / 5.0) * interval '1 second' AS ran
        FROM generate_series(1, :jobs) AS n),
    payloads AS (
        INSERT INTO taskqueues.payloads (id, task, envelope, body, priority)
        SELECT id, :task, '{"headers":{},"properties":{}}', '[[],{},{}]', 0 FROM made)
    INSERT INTO taskqueues.ended_jobs (
        id, task, state, queue, attempts, lost, outcome, worker, attempt_token, due_at, started_at,
        ended_at)
    SELECT id, :task, :state, :queue, 1, 0, :state, 'w@host', gen_random_uuid(),
        ended_at - ran - :waited * interval '1 second', ended_at - ran, ended_at
    FROM made
"""


def ended(world, task, jobs=20, **given):
    """They have ended evenly over the `over` seconds until `ago` seconds ago."""
    usual = {"ago": 10, "over": 60, "ran": 1, "waited": 0.1, "spread": 0}
    usual |= {"queue": "celery", "state": "succeeded"}
    world.sql(_ENDED, task=task, jobs=jobs, **usual | given)


def record_history(world):
    record(world.db, pools.describe, {})
