"""The two scans: a new queue over the bots, and a new or changed bot over the queues.

Each is enqueued by the transaction that makes the change, and so runs after it. Of a queue and a
bot that arrive together, the scan of the one that commits last therefore sees both.
"""

import logging
import random
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import text

from taskqueues.db.engine import NO_BITMAPS
from taskqueues.db.prepared import Prepared
from taskqueues.db.scan import scan
from taskqueues.matching.criteria import has_any_of
from taskqueues.matching.identity import scopes_of
from taskqueues.parts import Outbox, outbox_of
from taskqueues.store.system import SystemTask

logger = logging.getLogger(__name__)

_MAX_BACKOFF = 60

_QUEUE_EXISTS = text("SELECT 1 FROM taskqueues.queues WHERE id = :queue_id")
_BOTS_AFTER = """
    SELECT id FROM taskqueues.bots AS bot WHERE {matching} AND id > :after ORDER BY id LIMIT :limit
"""
# A bot that is being changed is waited for, and the condition is then checked on its new row.
# Counting them makes sure that every bot is locked before the queue is.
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
# It only adds. The poll that changed the bot has removed what no longer matched. Most often that
# poll has also added everything, and then nothing is locked or written here.
_MATCH_SETS = Prepared(
    "match_sets",
    f"""
    WITH missing AS MATERIALIZED (
        SELECT queue_id FROM taskqueues.queue_sets WHERE id = ANY(:ids) AND pairs <@ :pairs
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
# Only people read this time, so it need not wait for the disk.
_BOT_SCANNED = Prepared(
    "bot_scanned",
    f"""
    UPDATE taskqueues.bots SET rescan_finished_at = taskqueues.now() WHERE {_CURRENT} RETURNING id
    """,
    "SET LOCAL synchronous_commit = off;",
    **_BOT_TYPES,
)


def update_bot_matches(
    outbox: Outbox, queue_id: int, flats: Sequence[list[str]], after: str = ""
) -> None:
    db = outbox.db
    if not db.execute(_QUEUE_EXISTS, queue_id=queue_id):
        return
    matching, params = has_any_of(flats)
    bots_after = text(_BOTS_AFTER.format(matching=matching))
    match_bots = text(_MATCH_BOTS.format(matching=matching))
    scan(
        lambda key, limit: [r.id for r in db.execute(bots_after, after=key, limit=limit, **params)],
        lambda ids: db.execute(match_bots, ids=ids, queue_id=queue_id, **params),
        after,
        outbox.settings,
    )
    db.execute(_QUEUE_SCANNED, queue_id=queue_id)


def rescan(outbox: Outbox, bot_id: str, counter: int, after: int = 0) -> None:
    """Do nothing more once `counter` is old: a change of dimensions raises it too."""
    db = outbox.db
    params = {"bot_id": bot_id, "counter": counter}
    current = db.execute(_PAIRS, **params)
    if not current:
        return
    pairs, scopes = current[0].pairs, scopes_of(current[0].pairs)
    scan(
        lambda key, n: db.execute(_SETS_AFTER, scopes=scopes, after=key, limit=n, **params)[0].ids,
        lambda ids: db.execute(_MATCH_SETS, ids=ids, pairs=pairs, **params),
        after,
        outbox.settings,
    )
    db.execute(_BOT_SCANNED, **params)


def _until_done(task: Any, attempt: Callable[[Outbox], None], after: object) -> None:
    try:
        attempt(outbox_of(task.app))
    except Exception as error:
        backoff = min(2 ** min(task.request.retries, 10), _MAX_BACKOFF) * random.uniform(0.5, 1)
        resume = {"after": getattr(error, "after", after)}
        raise task.retry(exc=error, kwargs=resume, countdown=backoff) from error


def _update_bot_matches(
    task: Any, queue_id: int, flats: list[list[str]], enqueued_at: str, after: str = ""
) -> None:
    logger.info("Matching queue %d, made at %s", queue_id, enqueued_at)
    _until_done(task, lambda outbox: update_bot_matches(outbox, queue_id, flats, after), after)


def _rescan(task: Any, bot_id: str, counter: int, reason: str, after: int = 0) -> None:
    logger.info("Rescanning bot %r because of %r", bot_id, reason)
    _until_done(task, lambda outbox: rescan(outbox, bot_id, counter, after), after)


UPDATE_BOT_MATCHES = SystemTask("update-bot-matches", _update_bot_matches, "update-bot-matches")
RESCAN = SystemTask(
    "rescan-matching-task-sets", _rescan, "rescan-matching-task-sets", batch_size=20
)
