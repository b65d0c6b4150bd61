"""The cron jobs' upkeep: mending lost ticks, and forgetting old slots."""

import logging
from typing import Any

from sqlalchemy import text

from taskqueues.cron.host import Host, NoSuchCron, step
from taskqueues.errors import DatabaseUnavailable
from taskqueues.parts import Outbox, outbox_of
from taskqueues.store.system import SystemTask

logger = logging.getLogger(__name__)

_BATCH = 10_000

_NAMES = text("SELECT name FROM taskqueues.crons ORDER BY name")
_FORGET = text(f"""
    DELETE FROM taskqueues.cron_slots WHERE (name, slot) IN (
        SELECT name, slot FROM taskqueues.cron_slots
        WHERE closed_at < taskqueues.now() - :keep * interval '1 second'
        LIMIT {_BATCH} FOR UPDATE SKIP LOCKED)
    RETURNING 1
""")


def sweep(outbox: Outbox) -> None:
    for row in outbox.db.execute(_NAMES):
        try:
            step(outbox, row.name, Host.rearm)
        except NoSuchCron:
            continue
        except DatabaseUnavailable:
            raise
        except Exception:
            logger.exception("Cron job %r cannot be stepped", row.name)
    forgotten = _BATCH
    while forgotten == _BATCH:
        forgotten = len(outbox.db.execute(_FORGET, keep=outbox.settings.keep_unsuccessful_seconds))


def _sweep(task: Any) -> None:
    sweep(outbox_of(task.app))


SWEEP = SystemTask("taskqueues-cron-sweep", _sweep, every=lambda s: s.cron_sweep_seconds)
