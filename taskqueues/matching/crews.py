"""A queue's crew: the live workers that serve it.

Bots that have missed their polls do not count.
"""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.model.detours import Detour
from taskqueues.settings import Settings
from taskqueues.store.presence import CONSUMERS

# A queue that has not been scanned yet is compared directly.
_CREW = f"""(
    {CONSUMERS}
    UNION ALL
    SELECT coalesce(bot.node, bot.id), bot.tasks FROM taskqueues.queues AS queue
        JOIN taskqueues.matches ON queue_id = queue.id
        JOIN taskqueues.bots AS bot ON bot.id = bot_id
    WHERE queue.name = given.queue AND queue.scanned AND {IS_CAPACITY}
    UNION ALL
    SELECT coalesce(bot.node, bot.id), bot.tasks FROM taskqueues.queues AS queue
        JOIN taskqueues.queue_sets AS flat ON flat.queue_id = queue.id
        JOIN taskqueues.bots AS bot ON taskqueues.satisfies(bot.pairs, flat.pairs, flat.tests)
    WHERE queue.name = given.queue AND NOT queue.scanned AND {IS_CAPACITY}) AS worker
"""
_DIGESTS = text(f"""SET LOCAL jit = off;
    SELECT queue, digest FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT sum(DISTINCT hashtextextended(node, 0)) AS digest FROM {_CREW}) AS crew
    WHERE digest IS NOT NULL
""")
# A worker of revision 0007 has no `tasks`, and listens to no detour.
_SERVED_DETOURS = text(f"""SET LOCAL jit = off;
    SELECT queue, task, avoids
    FROM unnest(CAST(:queues AS text[]), CAST(:tasks AS text[]), CAST(:avoided AS text[]))
        AS given (queue, task, avoids)
    WHERE (
        SELECT true FROM {_CREW}
        WHERE node <> avoids AND tasks IS NOT NULL AND (task = '' OR task = ANY(tasks)) LIMIT 1)
""")


def digests(sql: Sql, settings: Settings, queues: Collection[str]) -> dict[str, int]:
    """Return a number for each queue that has a crew. It is the same for the same workers."""
    timeout = settings.bot_silent_seconds
    return sql.mapping(dict[str, int], _DIGESTS, queues=list(queues), bot_timeout=timeout)


def served_detours(sql: Sql, settings: Settings, detours: Collection[Detour]) -> set[Detour]:
    """Return those of the detours that some worker of their queue's crew would listen to."""
    if not detours:
        return set()
    queues, tasks, avoided = map(list, zip(*detours, strict=True))
    params = {"queues": queues, "tasks": tasks, "avoided": avoided}
    return set(sql.rows(Detour, _SERVED_DETOURS, **params, bot_timeout=settings.bot_silent_seconds))
