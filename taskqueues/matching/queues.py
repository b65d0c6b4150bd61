"""Registering queues, and finding out which are served."""

import json
import random
from collections.abc import Collection

from sqlalchemy import Connection, text

from taskqueues.db.engine import Rows
from taskqueues.db.prepared import Prepared
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.matching.identity import Needs, scopes_of
from taskqueues.matching.scans import UPDATE_BOT_MATCHES
from taskqueues.parts import Outbox

QUEUE_ADDED = "taskqueues_queue_added"

_FRESHNESS_SQL = """
    SELECT expires_at > taskqueues.now() + :needed * interval '1 second' AS fresh,
        expires_at > taskqueues.now() AS live
    FROM taskqueues.queues WHERE name = :name
"""
_FRESHNESS = Prepared("freshness", _FRESHNESS_SQL, name="text", needed="float8")
_EXTEND = text("""
    UPDATE taskqueues.queues
    SET expires_at = greatest(expires_at, taskqueues.now() + :lifetime * interval '1 second')
    WHERE name = :name RETURNING id
""")
_CREATE = text("""
    INSERT INTO taskqueues.queues (name, number, dimensions, expires_at)
    VALUES (:name, :number, :dimensions, taskqueues.now() + :lifetime * interval '1 second')
    ON CONFLICT (name) DO NOTHING RETURNING id, created_at
""")
_ADD_SET = text("""
    INSERT INTO taskqueues.queue_sets (queue_id, scope, pairs) VALUES (:queue_id, :scope, :pairs)
""")

# Scalar subqueries, because the planner may answer EXISTS by hashing every match there is.
SERVED = f"""coalesce(
    (SELECT true FROM taskqueues.matches JOIN taskqueues.bots AS bot ON bot.id = matches.bot_id
        WHERE queue_id = queue.id AND {IS_CAPACITY} LIMIT 1),
    CASE WHEN NOT queue.scanned THEN (
        SELECT true FROM taskqueues.queue_sets AS flat
        JOIN taskqueues.bots AS bot ON bot.pairs @> flat.pairs
        WHERE flat.queue_id = queue.id AND {IS_CAPACITY} LIMIT 1) END,
    false)"""
_SURVEY_SQL = f"""
    SELECT name, {SERVED} AS served
    FROM taskqueues.queues AS queue
    WHERE name = ANY(:names) AND expires_at > taskqueues.now() + :needed * interval '1 second'
"""
_SURVEY = Prepared("survey", _SURVEY_SQL, names="text[]", needed="float8", bot_timeout="float8")


def register(outbox: Outbox, needs: Needs, deadline: float) -> None:
    """Make sure that the queue for these needs lives for `deadline` more seconds."""
    settings = outbox.settings
    # The random part keeps many producers from all finding the queue stale at the same moment.
    needed = deadline + random.uniform(0, settings.queue_jitter_seconds)
    known = next(iter(outbox.db.execute(_FRESHNESS, name=needs.name, needed=needed)), None)
    if known and known.fresh:
        return
    params = {"name": needs.name, "lifetime": needed + settings.queue_extension_seconds}

    def extend_or_create(connection: Connection) -> bool:
        # Another producer can create it, and tidy remove it, between any two statements.
        while not connection.execute(_EXTEND, params).first():
            values = {"number": needs.number, "dimensions": json.dumps(needs.dimensions)}
            if queue := connection.execute(_CREATE, {**params, **values}).first():
                sets = [
                    {"queue_id": queue.id, "scope": scopes_of(flat)[0], "pairs": flat}
                    for flat in needs.flats
                ]
                connection.execute(_ADD_SET, sets)
                created = queue.created_at.isoformat()
                UPDATE_BOT_MATCHES.enqueue(outbox, connection, queue.id, needs.flats, created)
                return True
        return False

    if outbox.db.transact(extend_or_create) or not (known and known.live):
        outbox.hints.attempt(lambda link: link.tell_workers(QUEUE_ADDED, flats=needs.flats))


def survey(outbox: Outbox, names: Collection[str], needed: float) -> Rows:
    """Return (name, served) for each of the queues that lives for `needed` more seconds."""
    timeout = outbox.settings.bot_timeout_seconds
    return outbox.db.execute(_SURVEY, names=list(names), needed=needed, bot_timeout=timeout)
