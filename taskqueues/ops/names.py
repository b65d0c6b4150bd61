"""The names that an operator may want to type, and the ones that a mistyped filter meant."""

from collections.abc import Iterable, Mapping

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.routes import is_routed
from taskqueues.model.display import spelled
from taskqueues.model.near_miss import nearest
from taskqueues.store.lifecycle.transitions import ENDED

# By the filter that takes them: task, queue, worker and tags.
Names = Mapping[str, list[str]]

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


def find_names(sql: Sql, registered_tasks: Iterable[str]) -> Names:
    found = sql.mapping(dict[str, list[str]], _IN_USE, ended=list(map(str, ENDED)))
    found["task"] += registered_tasks
    found["queue"] = [name for name in found["queue"] if not is_routed(name)]
    return {field: sorted(set(filter(None, names))) for field, names in found.items()}


def near_misses(names: Names, filters: Mapping[str, object]) -> dict[str, str]:
    """Return the name that was probably meant, for each filter that has an unknown one."""
    found = {}
    for field, known in names.items():
        given = filters.get(field)
        typed = spelled(given) if isinstance(given, Mapping) else given
        # Several tags are not one name.
        is_one = isinstance(typed, str) and (field != "tags" or typed.count("=") == 1)
        if is_one and typed and typed not in known and (meant := nearest(str(typed), known)):
            found[field] = meant
    return found
