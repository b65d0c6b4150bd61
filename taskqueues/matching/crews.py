"""Finding a queue's *crew*: the live workers that serve it.

For a plain queue, those are the workers that consume it. For a queue with dimensions, they are the
bots that match it. A bot that has missed a few polls is left out, well before it counts as dead.
"""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.settings import Settings
from taskqueues.store.presence import CONSUMERS

_BOT = "bot.id, bot.node, bot.tasks, bot.devices, queue.resources"
# A subquery for the live bots that match the queue named `given.queue`. If that queue's scan has
# not finished, its matches are incomplete, so it is compared with the bots directly.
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


def digests(sql: Sql, settings: Settings, queues: Collection[str]) -> dict[str, int]:
    """Return a hash of each queue's crew, leaving out the queues that have no live worker."""
    timeout = settings.bot_silent_seconds
    return sql.mapping(dict[str, int], _DIGESTS, queues=list(queues), bot_timeout=timeout)


def bot_ids(sql: Sql, settings: Settings, queue: str) -> list[str]:
    return sql.values(str, _BOT_IDS, queue=queue, bot_timeout=settings.bot_silent_seconds)
