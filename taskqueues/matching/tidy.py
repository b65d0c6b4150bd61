"""Removing expired queues and dead bots. The system task `tidy-task-dimension-sets` runs this."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.broker import lists
from taskqueues.broker.connection import Hints
from taskqueues.db import clock
from taskqueues.db.engine import Database
from taskqueues.db.scan import scan
from taskqueues.db.sql import Transaction
from taskqueues.matching.probation import streaks
from taskqueues.settings import Settings
from taskqueues.store.dispatch.queues import samples

_EXTENSION_SECONDS = 3600

_EXPIRED_AFTER = text("""
    SELECT expires_at, id FROM taskqueues.queues
    WHERE expires_at < :cutoff AND (expires_at, id) > (:after_time, :after_id)
    ORDER BY expires_at, id LIMIT :limit
""")
_LOCK_EXPIRED = text("""
    SELECT name FROM taskqueues.queues
    WHERE id = ANY(:ids) AND expires_at < :cutoff ORDER BY id FOR UPDATE SKIP LOCKED
""")
# Bots do not listen to an expired queue. So one that still has jobs is renewed instead of deleted.
_KEEP_OR_DELETE = text(f"""
    WITH kept AS (
        UPDATE taskqueues.queues
        SET expires_at = taskqueues.now() + interval '{_EXTENSION_SECONDS} seconds'
        WHERE name = ANY(:used))
    DELETE FROM taskqueues.queues WHERE name = ANY(:unused)
""")
_DEAD_AFTER = text("""
    SELECT id FROM taskqueues.bots WHERE seen_at <= :cutoff AND id > :after ORDER BY id LIMIT :limit
""")
_DELETE_DEAD = text("""
    DELETE FROM taskqueues.bots WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.bots
        WHERE id = ANY(:ids) AND seen_at <= :cutoff ORDER BY id FOR UPDATE SKIP LOCKED))
    RETURNING id
""")


class Tidied(NamedTuple):
    queues: int
    bots: int


class _Expired(NamedTuple):
    expires_at: datetime
    id: int


def tidy(db: Database, settings: Settings, hints: Hints) -> Tidied:
    """Remove what has expired, a page at a time, and return the counts.

    It raises `IncompleteScan` if a page fails or the time runs out. No position needs saving: the
    finished pages have been deleted, so the next run starts where this one stopped.
    """
    now = clock.now(db)
    streaks.forget_old(db)
    bots = _remove_bots(db, settings, now - timedelta(seconds=settings.bot_timeout_seconds))
    cutoff = now - timedelta(seconds=settings.queue_grace_seconds)
    return Tidied(_remove_queues(db, settings, hints, cutoff), bots)


def _remove_bots(db: Database, settings: Settings, cutoff: datetime) -> int:
    counts: list[int] = []
    scan(
        lambda key, n: db.values(str, _DEAD_AFTER, cutoff=cutoff, after=key, limit=n),
        lambda ids: counts.append(db.execute(_DELETE_DEAD, ids=ids, cutoff=cutoff)),
        "",
        settings,
    )
    return sum(counts)


def _remove_queues(db: Database, settings: Settings, hints: Hints, cutoff: datetime) -> int:
    def keys_after(key: _Expired, limit: int) -> list[_Expired]:
        after = {"after_time": key.expires_at, "after_id": key.id}
        return db.rows(_Expired, _EXPIRED_AFTER, cutoff=cutoff, limit=limit, **after)

    def remove(transaction: Transaction, keys: Sequence[_Expired]) -> int:
        names = transaction.values(str, _LOCK_EXPIRED, ids=[key.id for key in keys], cutoff=cutoff)
        used = {job.queue for job in samples(transaction, names)}
        unused = [name for name in names if name not in used]
        transaction.execute(_KEEP_OR_DELETE, used=list(used), unused=unused)
        if unused:
            # Delete the lists before the commit. After it, a relay could create the queue again and
            # publish to it, and those new messages would be deleted.
            with hints.link() as link:
                lists.delete(link, unused)
        return len(unused)

    counts: list[int] = []
    scan(
        keys_after,
        lambda keys: counts.append(db.transact(lambda transaction: remove(transaction, keys))),
        _Expired(datetime.min.replace(tzinfo=UTC), 0),
        settings,
    )
    return sum(counts)
