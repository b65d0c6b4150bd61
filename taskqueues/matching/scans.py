"""The two background jobs that fill the table `matches`.

`update_bot_matches` compares a new queue with the bots. `rescan` compares a new or changed bot with
the queues. Each is enqueued by the transaction that makes the change, and so runs after its commit.
If a queue and a bot arrive at the same time, the scan of whichever commits last sees both, so no
match is missed.
"""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.scan import scan
from taskqueues.db.sql import NO_BITMAPS, Sql
from taskqueues.matching.criteria import MAY_MATCH, has_any_of
from taskqueues.matching.identity import scopes_of
from taskqueues.settings import Settings
from taskqueues.store.system import MATCH_QUEUE, RESCAN_QUEUE, SystemTask

UPDATE_BOT_MATCHES = SystemTask("update-bot-matches", MATCH_QUEUE)
RESCAN = SystemTask("rescan-matching-task-sets", RESCAN_QUEUE)

_QUEUE_EXISTS = text("SELECT 1 FROM taskqueues.queues WHERE id = :queue_id")
_BOTS_AFTER = """
    SELECT id FROM taskqueues.bots AS bot WHERE {matching} AND id > :after ORDER BY id LIMIT :limit
"""
# If a poll is changing a bot, FOR SHARE waits for it, and then checks the condition on the new row.
# The count forces PostgreSQL to lock all the bots before the queue, as the lock order requires.
_MATCH_BOTS = """
    WITH locked AS (
        SELECT id FROM taskqueues.bots AS bot WHERE id = ANY(:ids) AND {matching}
        ORDER BY id FOR SHARE),
    queue AS (
        SELECT id FROM taskqueues.queues
        WHERE id = :queue_id AND (SELECT count(*) FROM locked) > 0 FOR KEY SHARE)
    INSERT INTO taskqueues.matches (bot_id, queue_id)
    SELECT locked.id, queue.id FROM queue, locked
    ON CONFLICT DO NOTHING
"""
_QUEUE_SCANNED = text("UPDATE taskqueues.queues SET scanned = true WHERE id = :queue_id")

_CURRENT = "id = :bot_id AND rescan_counter = :counter"
_BOT_TYPES = {"bot_id": "text", "counter": "bigint"}
_PAIRS = Prepared("pairs", f"SELECT pairs FROM taskqueues.bots WHERE {_CURRENT}", **_BOT_TYPES)
_SETS_AFTER = Prepared(
    "sets_after",
    f"""
    SELECT ARRAY(
        SELECT flat.id FROM unnest(:scopes) AS given (scope), LATERAL (
            SELECT id FROM taskqueues.queue_sets
            WHERE scope = given.scope AND id > :after ORDER BY id LIMIT :limit) AS flat
        WHERE EXISTS (SELECT FROM taskqueues.bots WHERE {_CURRENT})
        ORDER BY flat.id LIMIT :limit) AS ids
    """,
    NO_BITMAPS,
    **_BOT_TYPES,
    scopes="text[]",
    after="bigint",
    limit="int",
)
# This only adds matches, since the poll that changed the bot has removed those that no longer hold.
# Usually that poll has added all the new ones too, and then this locks and writes nothing.
_MATCH_SETS = Prepared(
    "match_sets",
    f"""
    WITH missing AS MATERIALIZED (
        SELECT queue_id FROM taskqueues.queue_sets
        WHERE id = ANY(:ids) AND taskqueues.satisfies(:pairs, pairs, tests)
        EXCEPT SELECT queue_id FROM taskqueues.matches WHERE bot_id = :bot_id),
    bot AS (
        SELECT FROM taskqueues.bots WHERE {_CURRENT} AND EXISTS (SELECT FROM missing) FOR SHARE)
    INSERT INTO taskqueues.matches (bot_id, queue_id)
    SELECT :bot_id, id FROM taskqueues.queues
    WHERE id = ANY(ARRAY(SELECT queue_id FROM missing)) AND EXISTS (SELECT FROM bot)
    ORDER BY id FOR KEY SHARE
    ON CONFLICT DO NOTHING RETURNING queue_id
    """,
    NO_BITMAPS,
    **_BOT_TYPES,
    ids="bigint[]",
    pairs="text[]",
)
# This time is only shown to operators, so the commit need not wait for the disk.
_BOT_SCANNED = Prepared(
    "bot_scanned",
    f"""
    UPDATE taskqueues.bots SET rescan_finished_at = taskqueues.now() WHERE {_CURRENT} RETURNING id
    """,
    "SET LOCAL synchronous_commit = off;",
    **_BOT_TYPES,
)


def update_bot_matches(
    db: Sql, settings: Settings, queue_id: int, flats: Sequence[list[str]], after: str = ""
) -> None:
    """Store a queue's matches with all bots. `after` is the bot id at which to resume."""
    if not db.execute(_QUEUE_EXISTS, queue_id=queue_id):
        return
    matching, params = has_any_of(flats)
    bots_after = text(_BOTS_AFTER.format(matching=has_any_of(flats, MAY_MATCH)[0]))
    match_bots = text(_MATCH_BOTS.format(matching=matching))
    scan(
        lambda key, limit: db.values(str, bots_after, after=key, limit=limit, **params),
        lambda ids: db.execute(match_bots, ids=ids, queue_id=queue_id, **params),
        after,
        settings,
    )
    db.execute(_QUEUE_SCANNED, queue_id=queue_id)


def rescan(db: Sql, settings: Settings, bot_id: str, counter: int, after: int = 0) -> None:
    """Store a bot's matches with all queues. `after` is the flat set's id at which to resume.

    The scan stops once `counter` is no longer the bot's `rescan_counter`. The counter changes
    whenever a newer rescan is enqueued, as it is when the bot's dimensions change.
    """
    params = {"bot_id": bot_id, "counter": counter}
    pairs = db.value(list[str], _PAIRS, **params)
    if pairs is None:
        return
    scopes = scopes_of(pairs)
    scan(
        lambda key, n: db.values(
            list[int], _SETS_AFTER, scopes=scopes, after=key, limit=n, **params
        )[0],
        lambda ids: db.execute(_MATCH_SETS, ids=ids, pairs=pairs, **params),
        after,
        settings,
    )
    db.execute(_BOT_SCANNED, **params)
