"""Removing expired queues and dead bots."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from taskqueues.db import clock
from taskqueues.db.scan import scan
from taskqueues.parts import Outbox, outbox_of
from taskqueues.store.queues import in_use
from taskqueues.store.system import SystemTask

_QueueKey = tuple[datetime, int]

_REPRIEVE = 3600

_EXPIRED_AFTER = text("""
    SELECT expires_at, id FROM taskqueues.queues
    WHERE expires_at < :cutoff AND (expires_at, id) > (:after_time, :after_id)
    ORDER BY expires_at, id LIMIT :limit
""")
_LOCK_EXPIRED = text("""
    SELECT name FROM taskqueues.queues
    WHERE id = ANY(:ids) AND expires_at < :cutoff ORDER BY id FOR UPDATE SKIP LOCKED
""")
# Bots follow only live queues, so one that still has jobs is made live again.
_KEEP_OR_DELETE = text(f"""
    WITH kept AS (
        UPDATE taskqueues.queues SET expires_at = taskqueues.now() + interval '{_REPRIEVE} seconds'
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


def tidy(outbox: Outbox) -> Tidied:
    """Raise if a page is left over. Finished pages are gone, so the next run starts at that one."""
    settings = outbox.settings
    now = clock.now(outbox.db)
    bots = _remove_bots(outbox, now - timedelta(seconds=settings.bot_timeout_seconds))
    queues = _remove_queues(outbox, now - timedelta(seconds=settings.queue_grace_seconds))
    return Tidied(queues, bots)


def _remove_bots(outbox: Outbox, cutoff: datetime) -> int:
    db = outbox.db
    counts: list[int] = []
    scan(
        lambda key, n: [r.id for r in db.execute(_DEAD_AFTER, cutoff=cutoff, after=key, limit=n)],
        lambda ids: counts.append(len(db.execute(_DELETE_DEAD, ids=ids, cutoff=cutoff))),
        "",
        outbox.settings,
    )
    return sum(counts)


def _remove_queues(outbox: Outbox, cutoff: datetime) -> int:
    def keys_after(key: _QueueKey, limit: int) -> list[_QueueKey]:
        rows = outbox.db.execute(
            _EXPIRED_AFTER, cutoff=cutoff, after_time=key[0], after_id=key[1], limit=limit
        )
        return [(row.expires_at, row.id) for row in rows]

    def remove(connection: Connection, keys: Sequence[_QueueKey]) -> int:
        params = {"ids": [queue_id for _, queue_id in keys], "cutoff": cutoff}
        names = list(connection.scalars(_LOCK_EXPIRED, params))
        used = in_use(connection, names)
        unused = [name for name in names if name not in used]
        connection.execute(_KEEP_OR_DELETE, {"used": list(used), "unused": unused})
        if unused:
            # Before the commit: until then no relay can make the queue again and publish to it.
            with outbox.hints.link() as link:
                link.redis.unlink(*(key for name in unused for key in link.list_keys(name)))
        return len(unused)

    counts: list[int] = []
    scan(
        keys_after,
        lambda keys: counts.append(outbox.db.transact(lambda c: remove(c, keys))),
        (datetime.min.replace(tzinfo=UTC), 0),
        outbox.settings,
    )
    return sum(counts)


def _tidy(task: Any) -> dict[str, int]:
    return tidy(outbox_of(task.app))._asdict()


TIDY = SystemTask("tidy-task-dimension-sets", _tidy, every=lambda settings: settings.tidy_seconds)
