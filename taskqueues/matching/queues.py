"""Registering queues, and finding out which are served."""

import json
import random
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.broker import Hints
from taskqueues.db.engine import Database
from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import Sql, Transaction
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.matching.identity import Needs, scopes_of
from taskqueues.matching.satisfies import split
from taskqueues.matching.scans import UPDATE_BOT_MATCHES
from taskqueues.settings import Settings
from taskqueues.store.add import add_jobs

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
    INSERT INTO taskqueues.queues (name, number, dimensions, resources, expires_at)
    VALUES (:name, :number, :dimensions, nullif(CAST(:resources AS jsonb), '{}'),
        taskqueues.now() + :lifetime * interval '1 second')
    ON CONFLICT (name) DO NOTHING RETURNING id, created_at
""")
_ADD_SET = text("""
    INSERT INTO taskqueues.queue_sets (queue_id, scope, pairs, tests)
    VALUES (:queue_id, :scope, :pairs, :tests)
""")

# Scalar subqueries, because the planner may answer EXISTS by hashing every match there is.
SERVED = f"""coalesce(
    (SELECT true FROM taskqueues.matches JOIN taskqueues.bots AS bot ON bot.id = matches.bot_id
        WHERE queue_id = queue.id AND {IS_CAPACITY} LIMIT 1),
    CASE WHEN NOT queue.scanned THEN (
        SELECT true FROM taskqueues.queue_sets AS flat
        JOIN taskqueues.bots AS bot ON taskqueues.satisfies(bot.pairs, flat.pairs, flat.tests)
        WHERE flat.queue_id = queue.id AND {IS_CAPACITY} LIMIT 1) END,
    false)"""
_SURVEY_SQL = f"""
    SELECT name, {SERVED} AS served
    FROM taskqueues.queues AS queue
    WHERE name = ANY(:names) AND expires_at > taskqueues.now() + :needed * interval '1 second'
"""
_SURVEY = Prepared("survey", _SURVEY_SQL, names="text[]", needed="float8", bot_timeout="float8")


class _Freshness(NamedTuple):
    fresh: bool
    live: bool


class _Created(NamedTuple):
    id: int
    created_at: datetime


def register(db: Database, settings: Settings, hints: Hints, needs: Needs, deadline: float) -> None:
    """Make sure that the queue for these needs lives for `deadline` more seconds."""
    # The random part keeps many producers from all finding the queue stale at the same moment.
    needed = deadline + random.uniform(0, settings.queue_jitter_seconds)
    known = db.row(_Freshness, _FRESHNESS, name=needs.name, needed=needed)
    if known and known.fresh:
        return
    lifetime = needed + settings.queue_extension_seconds
    created = db.transact(lambda transaction: _extend_or_create(transaction, needs, lifetime))
    if created or not (known and known.live):
        hints.attempt(lambda link: link.tell_workers(QUEUE_ADDED, flats=needs.flats))


def survey(sql: Sql, settings: Settings, names: Collection[str], needed: float) -> dict[str, bool]:
    """Say of each of the queues that lives for `needed` more seconds whether a bot serves it."""
    params = {"names": names, "needed": needed, "bot_timeout": settings.bot_timeout_seconds}
    return sql.mapping(dict[str, bool], _SURVEY, **params) if names else {}


def _extend_or_create(transaction: Transaction, needs: Needs, lifetime: float) -> bool:
    params = {"name": needs.name, "lifetime": lifetime}
    # Another producer can create it, and tidy remove it, between any two statements.
    while not transaction.execute(_EXTEND, **params):
        values = {"number": needs.number, "dimensions": json.dumps(needs.dimensions)}
        values["resources"] = json.dumps(needs.resources)
        if queue := transaction.row(_Created, _CREATE, **params, **values):
            for flat in needs.flats:
                pairs, tests = split(flat)
                transaction.execute(
                    _ADD_SET, queue_id=queue.id, scope=scopes_of(flat)[0], pairs=pairs, tests=tests
                )
            scan = UPDATE_BOT_MATCHES.job(queue.id, needs.flats, queue.created_at.isoformat())
            add_jobs(transaction, [scan])
            return True
    return False
