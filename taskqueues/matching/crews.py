"""A queue's crew: the live workers that serve it.

Bots that have missed their polls do not count.
"""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.model.detours import Detour
from taskqueues.model.resources import ONE
from taskqueues.settings import Settings
from taskqueues.store.presence import CONSUMERS

_BOT = "bot.id, bot.node, bot.tasks, bot.devices, queue.resources"
# The live bots of `given.queue`. A queue that has not been scanned yet is compared directly.
BOTS_OF_QUEUE = f"""
    SELECT {_BOT} FROM taskqueues.queues AS queue
        JOIN taskqueues.matches ON queue_id = queue.id
        JOIN taskqueues.bots AS bot ON bot.id = bot_id
    WHERE queue.name = given.queue AND queue.scanned AND {IS_CAPACITY}
    UNION ALL
    SELECT {_BOT} FROM taskqueues.queues AS queue
        JOIN taskqueues.queue_sets AS flat ON flat.queue_id = queue.id
        JOIN taskqueues.bots AS bot ON taskqueues.satisfies(bot.pairs, flat.pairs, flat.tests)
    WHERE queue.name = given.queue AND NOT queue.scanned AND {IS_CAPACITY}
"""
_CREW = f"""(
    {CONSUMERS} UNION ALL SELECT coalesce(node, id), tasks FROM ({BOTS_OF_QUEUE}) AS bot) AS worker
"""
_DIGESTS = text(f"""SET LOCAL jit = off;
    SELECT queue, digest FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT sum(DISTINCT hashtextextended(node, 0)) AS digest FROM {_CREW}) AS crew
    WHERE digest IS NOT NULL
""")
_BOT_IDS = text(f"""SET LOCAL jit = off;
    SELECT id FROM (SELECT CAST(:queue AS text)) AS given (queue), LATERAL ({BOTS_OF_QUEUE}) AS bot
""")
_ON_PROBATION = (
    "SELECT FROM taskqueues.streaks WHERE bot_id = bot.id AND probation_since IS NOT NULL"
)
# The bot is not on probation, and has enough units that are neither out of service nor avoided.
_IS_ANOTHER = f"""
    (node <> avoids OR units <> '') AND NOT EXISTS ({_ON_PROBATION} AND device = '')
    AND NOT EXISTS (
        SELECT FROM jsonb_each(bot.devices) AS has (kind, names)
        WHERE CAST(resources ->> kind AS bigint) > {ONE} * (
            SELECT count(*) FROM jsonb_array_elements_text(names) AS listed (name)
            WHERE (node = avoids AND CAST(nullif(units, '') AS jsonb) -> kind ? name) IS NOT TRUE
                AND NOT EXISTS ({_ON_PROBATION} AND device = kind AND unit = name)
                AND NOT EXISTS (
                    SELECT FROM taskqueues.quarantines
                    WHERE bot_id = bot.id AND device = kind AND unit = name)))
"""
# A bot that only calls `assert_bot` has no `tasks`, and listens to no detour.
_SERVED_DETOURS = text(f"""SET LOCAL jit = off;
    SELECT queue, task, avoids, units FROM unnest(
        CAST(:queues AS text[]), CAST(:tasks AS text[]), CAST(:avoided AS text[]),
        CAST(:units AS text[])) AS given (queue, task, avoids, units)
    WHERE (
        SELECT true FROM (
            SELECT tasks FROM ({CONSUMERS}) AS plain WHERE node <> avoids
            UNION ALL
            SELECT tasks FROM ({BOTS_OF_QUEUE}) AS bot WHERE avoids = '' OR ({_IS_ANOTHER})
        ) AS worker
        WHERE tasks IS NOT NULL AND (task = '' OR task = ANY(tasks)) LIMIT 1)
""")


def digests(sql: Sql, settings: Settings, queues: Collection[str]) -> dict[str, int]:
    """Return a number for each queue that has a crew. It is the same for the same workers."""
    timeout = settings.bot_silent_seconds
    return sql.mapping(dict[str, int], _DIGESTS, queues=list(queues), bot_timeout=timeout)


def bot_ids(sql: Sql, settings: Settings, queue: str) -> list[str]:
    return sql.values(str, _BOT_IDS, queue=queue, bot_timeout=settings.bot_silent_seconds)


def served_detours(sql: Sql, settings: Settings, detours: Collection[Detour]) -> set[Detour]:
    """Return those of the detours that some worker of their queue's crew would listen to."""
    if not detours:
        return set()
    queues, tasks, avoided, units = map(list, zip(*detours, strict=True))
    params = {"queues": queues, "tasks": tasks, "avoided": avoided, "units": units}
    return set(sql.rows(Detour, _SERVED_DETOURS, **params, bot_timeout=settings.bot_silent_seconds))
