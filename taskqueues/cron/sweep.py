"""Periodic upkeep of cron jobs: restores lost timers, and deletes the records of old slots."""

import logging

from sqlalchemy import text

from taskqueues.cron.host import Host, NoSuchCron, step
from taskqueues.errors import DatabaseUnavailable
from taskqueues.producer.send import Producer
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

_BATCH_SIZE = 10_000

_NAMES = text("SELECT name FROM taskqueues.crons ORDER BY name")
# The latest run stays on record. Otherwise a monthly cron job that fails would stop being listed as
# failing half-way to its next run.
_FORGET = text(f"""
    DELETE FROM taskqueues.cron_slots WHERE (name, slot) IN (
        SELECT name, slot FROM taskqueues.cron_slots AS old
        WHERE closed_at < taskqueues.now() - :keep * interval '1 second' AND (job_id IS NULL OR (
            SELECT true FROM taskqueues.cron_slots AS later
            WHERE later.name = old.name AND later.slot > old.slot AND later.closed_at IS NOT NULL
                AND later.job_id IS NOT NULL LIMIT 1))
        LIMIT {_BATCH_SIZE} FOR UPDATE SKIP LOCKED)
    RETURNING 1
""")


def sweep(producer: Producer, settings: Settings) -> None:
    for name in producer.db.values(str, _NAMES):
        try:
            step(producer, settings, name, Host.rearm)
        except NoSuchCron:
            continue
        except DatabaseUnavailable:
            raise
        except Exception:
            logger.exception("Cron job %r cannot be stepped", name)
    forgotten = _BATCH_SIZE
    while forgotten == _BATCH_SIZE:
        forgotten = producer.db.execute(_FORGET, keep=settings.keep_unsuccessful_seconds)
