"""Finding a queue's *crew*: the live workers that serve it.

For a plain queue, those are the workers that consume it. For a queue with dimensions, they are the
bots that match it. A bot that has missed a few polls is left out, well before it counts as dead.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.model.comparisons import RESOURCE
from taskqueues.model.resources import ONE
from taskqueues.settings import Settings
from taskqueues.store.presence import CONSUMERS
from taskqueues.store.queries.runs import PLACES_BY_WORKER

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
    SELECT node, tasks FROM ({CONSUMERS}) AS consumer
    UNION ALL SELECT coalesce(node, id), tasks FROM ({BOTS_OF_QUEUE}) AS bot) AS worker
"""
_DIGESTS = text(f"""SET LOCAL jit = off;
    SELECT queue, digest FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT sum(DISTINCT hashtextextended(node, 0)) AS digest FROM {_CREW}) AS crew
    WHERE digest IS NOT NULL
""")
_BOT_IDS = text(f"""SET LOCAL jit = off;
    SELECT id FROM (SELECT CAST(:queue AS text)) AS given (queue), LATERAL ({BOTS_OF_QUEUE}) AS bot
""")
_MOST_WORKERS = 200
_PLACES = text(f"""SET LOCAL jit = off;
    WITH busy AS MATERIALIZED ({PLACES_BY_WORKER})
    SELECT queue, places, coalesce(in_use, 0) AS in_use
    FROM (
        SELECT queue, node, places FROM unnest(CAST(:queues AS text[])) AS given (queue), LATERAL (
            SELECT node, coalesce(places, 1) AS places FROM ({CONSUMERS}) AS consumer
            UNION ALL
            SELECT bot.node, least(coalesce(places, 1), (
                SELECT CAST(floor(min(CAST(split_part(pair, ':', 2) AS numeric)
                    * {ONE} / CAST(value AS numeric))) AS bigint)
                FROM jsonb_each_text(resources), unnest(pairs) AS pair
                WHERE pair ^@ ('{RESOURCE}' || key || ':') AND CAST(value AS numeric) > 0))
            FROM (
                SELECT DISTINCT ON (id) * FROM ({BOTS_OF_QUEUE} LIMIT {_MOST_WORKERS}) AS bot
            ) AS bot JOIN taskqueues.bots USING (id)) AS worker) AS worker
    LEFT JOIN busy USING (node)
""")


class Places(NamedTuple):
    queue: str
    places: int
    # By jobs of any queue.
    in_use: int


def digests(sql: Sql, settings: Settings, queues: Collection[str]) -> dict[str, int]:
    """Return a hash of each queue's crew, leaving out the queues that have no live worker."""
    timeout = settings.bot_silent_seconds
    return sql.mapping(dict[str, int], _DIGESTS, queues=list(queues), bot_timeout=timeout)


def bot_ids(sql: Sql, settings: Settings, queue: str) -> list[str]:
    return sql.values(str, _BOT_IDS, queue=queue, bot_timeout=settings.bot_silent_seconds)


def places(sql: Sql, settings: Settings, queues: Collection[str]) -> list[Places]:
    """Return some of each queue's live workers, with how many of its jobs each can run at once."""
    timeout = settings.bot_silent_seconds
    return sql.rows(Places, _PLACES, queues=list(queues), bot_timeout=timeout)
