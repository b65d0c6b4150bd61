"""Registering the queues that are derived from dimensions, and finding which have a live bot.

Bots match only the queues that have a row in `queues`. The row expires unless it is renewed.
Creating it also enqueues the scan that finds the queue's bots (`scans.py`).
"""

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

# The broadcast about new queues carries their flat sets, so that only the bots that match need to
# poll. With more sets than this, it carries one empty set instead, which makes every bot poll.
_MOST_ANNOUNCED = 200

_FRESHNESS_SQL = """
    SELECT expires_at > taskqueues.now() + :needed * interval '1 second' AS fresh,
        expires_at > taskqueues.now() AS live
    FROM taskqueues.queues WHERE name = :name
"""
_FRESHNESS = Prepared("freshness", _FRESHNESS_SQL, name="text", needed="float8")
# Existing queues are locked by id, which is the lock order. `_CREATE` inserts new ones by name,
# since they have no id yet.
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

# Whether a live bot serves `queue`. It uses scalar subqueries instead of EXISTS, which the planner
# may answer by hashing the whole table of matches.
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
    """Make sure that the queue for these needs is registered for `deadline` more seconds."""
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
    """Create or renew the queues, so that they stay registered for at least `needed` seconds.

    Bots are told to poll if a queue is new, or if one may have expired, which `had_expired` says.
    """
    lifetime = needed + settings.queue_extension_seconds
    created = db.transact(lambda transaction: _extend_or_create(transaction, wanted, lifetime))
    if created or had_expired:
        flats = [flat for needs in wanted for flat in needs.flats]
        announced = flats if len(flats) <= _MOST_ANNOUNCED else [[]]
        hints.attempt(lambda link: link.tell_workers(QUEUE_ADDED, flats=announced))


def survey(sql: Sql, settings: Settings, names: Collection[str], needed: float) -> dict[str, bool]:
    """Say for each queue whether a live bot serves it.

    A queue is left out if it is not registered, or if it expires within `needed` seconds.
    """
    params = {"names": names, "needed": needed, "bot_timeout": settings.bot_timeout_seconds}
    return sql.mapping(dict[str, bool], _SURVEY, **params) if names else {}


def _extend_or_create(transaction: Transaction, wanted: Sequence[Needs], lifetime: float) -> bool:
    """Renew the queues that exist and create the others. Return whether any was created."""
    left, scans = {needs.name: needs for needs in wanted}, []
    # Repeat until each queue has been renewed or created. Between any two statements, another
    # process can create a queue, or tidy can remove one.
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
