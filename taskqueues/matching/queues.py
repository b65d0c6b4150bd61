"""Registering queues, and finding out which are served."""

import json
import random
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.broker.broadcasts import QUEUE_ADDED
from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import Sql, Transaction
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.matching.identity import Needs, scopes_of
from taskqueues.matching.satisfies import split
from taskqueues.matching.scans import UPDATE_BOT_MATCHES
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.add import add_jobs

# Beyond this many flat sets, every bot is told to poll, and not sent them all to compare.
_MOST_ANNOUNCED = 200

_FRESHNESS_SQL = """
    SELECT expires_at > taskqueues.now() + :needed * interval '1 second' AS fresh,
        expires_at > taskqueues.now() AS live
    FROM taskqueues.queues WHERE name = :name
"""
_FRESHNESS = Prepared("freshness", _FRESHNESS_SQL, name="text", needed="float8")
# In the order of their ids, which is the lock order, and else of their names.
_EXTEND = text("""
    UPDATE taskqueues.queues
    SET expires_at = greatest(expires_at, taskqueues.now() + :lifetime * interval '1 second')
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.queues WHERE name = ANY(:names) ORDER BY id FOR NO KEY UPDATE))
    RETURNING name
""")
_CREATE = text("""
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(:queues)
            AS given (name text, number bigint, dimensions jsonb, resources jsonb, sets jsonb)),
    created AS (
        INSERT INTO taskqueues.queues (name, number, dimensions, resources, expires_at)
        SELECT name, number, dimensions, resources,
            taskqueues.now() + :lifetime * interval '1 second'
        FROM given ORDER BY name ON CONFLICT (name) DO NOTHING RETURNING id, name, created_at),
    sets AS (
        INSERT INTO taskqueues.queue_sets (queue_id, scope, pairs, tests)
        SELECT id, flat.* FROM created JOIN given USING (name),
            jsonb_to_recordset(sets) AS flat (scope text, pairs text[], tests text[]))
    SELECT * FROM created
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
    name: str
    created_at: datetime


def register(db: Database, settings: Settings, hints: Hints, needs: Needs, deadline: float) -> None:
    """Make sure that the queue for these needs lives for `deadline` more seconds."""
    # The random part keeps many producers from all finding the queue stale at the same moment.
    needed = deadline + random.uniform(0, settings.queue_jitter_seconds)
    known = db.row(_Freshness, _FRESHNESS, name=needs.name, needed=needed)
    if known and known.fresh:
        return
    register_all(db, settings, hints, [needs], needed, had_expired=not (known and known.live))


def register_all(
    db: Database,
    settings: Settings,
    hints: Hints,
    wanted: Sequence[Needs],
    needed: float,
    *,
    had_expired: bool = True,
) -> None:
    lifetime = needed + settings.queue_extension_seconds
    created = db.transact(lambda transaction: _extend_or_create(transaction, wanted, lifetime))
    if created or had_expired:
        flats = [flat for needs in wanted for flat in needs.flats]
        announced = flats if len(flats) <= _MOST_ANNOUNCED else [[]]
        hints.attempt(lambda link: link.tell_workers(QUEUE_ADDED, flats=announced))


def survey(sql: Sql, settings: Settings, names: Collection[str], needed: float) -> dict[str, bool]:
    """Say of each of the queues that lives for `needed` more seconds whether a bot serves it."""
    params = {"names": names, "needed": needed, "bot_timeout": settings.bot_timeout_seconds}
    return sql.mapping(dict[str, bool], _SURVEY, **params) if names else {}


def _extend_or_create(transaction: Transaction, wanted: Sequence[Needs], lifetime: float) -> bool:
    left, scans = {needs.name: needs for needs in wanted}, []
    # Another producer can create a queue, and tidy remove it, between any two statements.
    while left:
        for name in transaction.values(str, _EXTEND, names=list(left), lifetime=lifetime):
            del left[name]
        if not left:
            break
        rows = json.dumps(list(map(_as_row, left.values())))
        for queue in transaction.rows(_Created, _CREATE, queues=rows, lifetime=lifetime):
            flats = left.pop(queue.name).flats
            scans.append(UPDATE_BOT_MATCHES.job(queue.id, flats, queue.created_at.isoformat()))
    add_jobs(transaction, scans)
    return bool(scans)


def _as_row(needs: Needs) -> dict[str, object]:
    sets = [
        {"scope": scopes_of(pairs)[0], "pairs": pairs, "tests": tests}
        for pairs, tests in map(split, needs.flats)
    ]
    identity = {"name": needs.name, "number": needs.number, "dimensions": needs.dimensions}
    return {**identity, "resources": needs.resources or None, "sets": sets}
