"""Registering bots, and telling each which queues it matches.

A bot *polls* every few seconds: it reports its dimensions, and gets its queues back. Most polls
only read. A bot's *owner* is the worker process that currently uses its id. The bot is *draining*
while that worker shuts down and finishes its last jobs.
"""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.engine import Database
from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import NO_BITMAPS, Sql, Transaction
from taskqueues.matching.criteria import QUARANTINED
from taskqueues.matching.identity import Bot, scopes_of
from taskqueues.matching.scans import RESCAN
from taskqueues.model.resources import Amounts
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.version import VERSION

_UNSCANNED_LIMIT = 200
_REASON_LENGTH = 500

# Returns a bot's stored matches. It also compares the bot directly with the newest queues whose
# scan has not finished, so that a backlog of scans delays no job. A draining owner is returned as
# NULL, so that the worker which replaces it can take the id without a conflict.
_READ_SQL = f"""
    SELECT digest, nullif(owner, draining_owner) AS owner, places,
        found.names, found.numbers, found.resources,
        CAST(extract(epoch FROM taskqueues.now() - seen_at) AS float8) AS unseen,
        rescan_due_at <= taskqueues.now() AS rescan_due,
        EXISTS (SELECT FROM taskqueues.streaks WHERE bot_id = bot.id AND failures > 0)
            OR EXISTS (SELECT FROM taskqueues.quarantines WHERE bot_id = bot.id AND unit <> '')
            AS may_be_restricted
    FROM taskqueues.bots AS bot, LATERAL (
        SELECT array_agg(name) AS names, array_agg(number) AS numbers,
            jsonb_object_agg(name, resources) FILTER (WHERE resources IS NOT NULL) AS resources
        FROM taskqueues.queues
        WHERE expires_at > taskqueues.now() AND NOT {QUARANTINED} AND id = ANY(ARRAY(
            SELECT queue_id FROM taskqueues.matches WHERE bot_id = bot.id
            UNION ALL
            SELECT queue_id FROM taskqueues.queue_sets
            WHERE taskqueues.satisfies(bot.pairs, pairs, tests) AND queue_id = ANY(ARRAY(
                SELECT id FROM taskqueues.queues WHERE NOT scanned
                ORDER BY id DESC LIMIT {_UNSCANNED_LIMIT}))))) AS found
    WHERE bot.id = :id
"""
_READ = Prepared("poll", _READ_SQL, NO_BITMAPS, id="text")
_TOUCH = text("UPDATE taskqueues.bots SET seen_at = taskqueues.now() WHERE id = :id RETURNING id")
_LOCK = text("""
    SELECT pairs, digest, rescan_due_at <= taskqueues.now() AS rescan_due
    FROM taskqueues.bots WHERE id = :id FOR UPDATE
""")
_RESCAN_COLUMNS = """
    pairs, digest, seen_at, rescan_counter, rescan_due_at, rescan_reason, rescan_enqueued_at
"""
_RESCAN_VALUES = """
    :pairs, :digest, taskqueues.now(), nextval('taskqueues.rescan_counters'),
    taskqueues.now() + :next_rescan * interval '1 second', :reason, taskqueues.now()
"""
_CREATE = text(f"""
    INSERT INTO taskqueues.bots (id, {_RESCAN_COLUMNS}) VALUES (:id, {_RESCAN_VALUES})
    ON CONFLICT DO NOTHING RETURNING rescan_counter
""")
_CHANGE = text(f"""
    UPDATE taskqueues.bots SET ({_RESCAN_COLUMNS}) = ({_RESCAN_VALUES})
    WHERE id = :id RETURNING rescan_counter
""")
_OWN = text("""
    UPDATE taskqueues.bots
    SET owner = :process, node = :node, tasks = :tasks, devices = :devices, kept_for = NULL,
        version = :version, places = :places, draining_owner = NULL, seen_at = taskqueues.now()
    WHERE id = :id
""")
# Stores the first matches of a new or changed bot, so that it need not wait for its rescan.
_MATCH = text("""
    INSERT INTO taskqueues.matches (bot_id, queue_id)
    SELECT :id, id FROM taskqueues.queues
    WHERE id = ANY(ARRAY(
        SELECT queue_id FROM (
            SELECT queue_id, pairs, tests FROM taskqueues.queue_sets
            WHERE scope = ANY(:scopes) ORDER BY scope, id LIMIT :limit) AS bounded
        WHERE taskqueues.satisfies(CAST(:pairs AS text[]), pairs, tests)))
    ORDER BY id FOR KEY SHARE
    ON CONFLICT DO NOTHING
""")
# Run this after `_MATCH`, to keep to the lock order in the package's docstring.
_UNMATCH = text("""
    DELETE FROM taskqueues.matches
    WHERE bot_id = :id AND NOT EXISTS (
        SELECT FROM taskqueues.queue_sets
        WHERE queue_id = matches.queue_id
            AND taskqueues.satisfies(CAST(:pairs AS text[]), pairs, tests))
""")
_REMOVE = text("""
    DELETE FROM taskqueues.bots WHERE id = :id AND (:owner IS NULL OR owner = :owner) RETURNING id
""")
_REMOVE_ALL = text("DELETE FROM taskqueues.bots WHERE starts_with(id, :prefix)")
_DRAIN = text("""
    UPDATE taskqueues.bots SET draining_owner = owner, seen_at = taskqueues.now()
    WHERE id = :id AND owner = :owner
""")
_STILL_THERE = text("""
    UPDATE taskqueues.bots
    SET seen_at = taskqueues.now(), draining_owner = CASE WHEN :draining THEN owner END
    WHERE id = :id AND (
        seen_at < taskqueues.now() - :every * interval '1 second'
        OR :draining <> (draining_owner IS NOT NULL))
""")
_KEEP_FOR = text("UPDATE taskqueues.bots SET kept_for = :queue WHERE id = :id")


class Owner(NamedTuple):
    """The worker process that uses a bot's id."""

    node: str
    process: str
    tasks: Sequence[str] = ()
    # Its units, by the device's name.
    devices: Mapping[str, list[str]] | None = None
    # The release of taskqueues that it runs. A remote worker in another language has none.
    version: str | None = VERSION
    # How many jobs it can run at once.
    places: int | None = None


@dataclass(frozen=True)
class Poll:
    """The answer to a poll. `names` and `numbers` identify the queues that the bot matches."""

    names: list[str]
    numbers: list[int]
    # Another live worker process that uses the same bot id, or did until this poll took the id
    # over.
    rival: str | None = None
    # The rival keeps the id. This poll wrote nothing, and returns no queues.
    yielded: bool = False
    # For each queue whose jobs need resources, the amounts that one job needs.
    resources: Mapping[str, Amounts] = field(default_factory=dict)
    # The latest job of the bot or of one of its units has failed, or a unit is quarantined. The bot
    # must then ask which of its parts may take jobs (`probation/standing.py`).
    may_be_restricted: bool = False


class _Seen(NamedTuple):
    digest: str
    owner: str | None
    places: int | None
    names: list[str] | None
    numbers: list[int] | None
    resources: dict[str, Amounts] | None
    # Seconds since its last-seen time was written.
    unseen: float
    rescan_due: bool | None
    may_be_restricted: bool


class _Locked(NamedTuple):
    pairs: list[str]
    digest: str
    rescan_due: bool | None


def poll(
    db: Database,
    settings: Settings,
    bot: Bot,
    owner: Owner | None = None,
    *,
    take_over: bool = False,
) -> Poll:
    """Record that a bot is alive and what it has, and return its queues.

    A worker passes itself as `owner`. If another live worker has the same bot id, that one keeps
    the id, unless `take_over` is set.
    """
    row = _read(db, bot.id)
    rival = None
    if row and owner and row.owner not in (None, owner.process):
        # The other owner is alive if it was seen within three of the intervals at which it writes.
        if row.unseen < 3 * max(settings.bot_seen_seconds, settings.bot_poll_seconds):
            rival = row.owner
        if rival and not take_over:
            return Poll([], [], rival, yielded=True)

    if (
        row
        and row.digest == bot.digest
        and not row.rescan_due
        and (owner is None or (owner.process, owner.places) == (row.owner, row.places))
        and (row.unseen < settings.bot_seen_seconds or db.execute(_TOUCH, id=bot.id))
    ):
        return _as_poll(row)
    db.transact(lambda transaction: _register(transaction, settings, bot, owner))
    return _as_poll(_read(db, bot.id), rival)


def queues_of(db: Sql, bot_id: str) -> Poll:
    return _as_poll(_read(db, bot_id))


def remove(db: Sql, bot_id: str, owner: str | None = None) -> bool:
    return bool(db.execute(_REMOVE, id=bot_id, owner=owner))


def remove_all(db: Sql, id_prefix: str) -> None:
    db.execute(_REMOVE_ALL, prefix=id_prefix)


def note_draining(db: Sql, bot_id: str, owner: str) -> None:
    db.execute(_DRAIN, id=bot_id, owner=owner)


def note_still_there(db: Sql, settings: Settings, bot_id: str, *, draining: bool) -> None:
    """Mark a remote bot as seen when it renews its leases, since a busy one does not poll."""
    db.execute(_STILL_THERE, id=bot_id, every=settings.bot_seen_seconds / 2, draining=draining)


def lock(transaction: Transaction, bot_id: str) -> None:
    transaction.execute(_LOCK, id=bot_id)


def note_kept_for(db: Sql, bot_id: str, queue: str | None) -> None:
    """Record the queue for whose jobs the bot is reserving resources, so `explain` can name it."""
    db.execute(_KEEP_FOR, id=bot_id, queue=queue)


def _read(db: Sql, bot_id: str) -> _Seen | None:
    return db.row(_Seen, _READ, id=bot_id)


def _as_poll(row: _Seen | None, rival: str | None = None) -> Poll:
    if row is None:
        return Poll([], [], rival)
    names, numbers = row.names or [], sorted(set(row.numbers or ()))
    return Poll(
        names,
        numbers,
        rival,
        resources=row.resources or {},
        may_be_restricted=row.may_be_restricted,
    )


def _register(transaction: Transaction, settings: Settings, bot: Bot, owner: Owner | None) -> None:
    """Create or update the bot's row. Enqueue a rescan if it is new or changed, or one is due."""
    params = {"id": bot.id, "pairs": bot.pairs, "digest": bot.digest}
    while True:
        old = transaction.row(_Locked, _LOCK, id=bot.id)
        changed = old is None or old.digest != bot.digest
        if old and not changed and not old.rescan_due:
            break
        reason = _difference(old.pairs if old else [], bot.pairs) if changed else "periodic"
        next_rescan = settings.rescan_seconds * random.uniform(2 / 3, 4 / 3) or None
        counter = transaction.value(
            int, _CHANGE if old else _CREATE, **params, reason=reason, next_rescan=next_rescan
        )
        if counter is not None:  # otherwise a concurrent poll created the row, so try again
            add_jobs(transaction, [RESCAN.job(bot.id, counter, reason)])
            break
    if owner:
        has = {"tasks": list(owner.tasks), "devices": json.dumps(owner.devices or {})}
        transaction.execute(_OWN, id=bot.id, **owner._asdict() | has)
    if changed:
        bounds = {"scopes": scopes_of(bot.pairs), "limit": settings.first_poll_sets}
        transaction.execute(_MATCH, **params, **bounds)
        if old:
            transaction.execute(_UNMATCH, **params)


def _difference(old: list[str], new: list[str]) -> str:
    added = [f"+{pair}" for pair in sorted(set(new) - set(old))]
    removed = [f"-{pair}" for pair in sorted(set(old) - set(new))]
    reason = " ".join(added + removed)
    return reason if len(reason) <= _REASON_LENGTH else reason[:_REASON_LENGTH] + "..."
