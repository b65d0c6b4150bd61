"""The names of the tasks, queues, workers and tags that are in use."""

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.store.lifecycle.transitions import ENDED

# Reading every job would be too slow. So a name that only old jobs have may be missing.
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


def names_in_use(sql: Sql) -> dict[str, list[str]]:
    return sql.mapping(dict[str, list[str]], _IN_USE, ended=list(map(str, ENDED)))
