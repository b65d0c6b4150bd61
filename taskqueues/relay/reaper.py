"""Taking jobs back from workers that have stopped renewing their leases."""

import logging
import time
from datetime import datetime

from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.sql import Transaction
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.settings import Settings
from taskqueues.store.lifecycle import leases
from taskqueues.store.lifecycle.conclude import conclude

logger = logging.getLogger(__name__)

_SET = 200
_LAPSED = Outcome.LOST, "its worker's lease lapsed"
_CUT_SHORT = Outcome.INTERRUPTED, "its worker was killed while it was shutting down"


class Reaper:
    """It reaps only after a full lease in which leases could be renewed without a break.

    While PostgreSQL was away no worker could renew, so every lease looks lapsed when it comes back.
    """

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._healthy_since = self._last_contact = float("-inf")
        self._server_start: datetime | None = None

    def turn(self) -> float:
        lease = self._settings.lease_seconds
        pause = min(lease / 6, 2)
        last_contact, self._last_contact = self._last_contact, float("-inf")
        contact = leases.contact(self._db)
        if contact.any_lapsed:
            # Workers that cannot get a connection cannot renew, while ours still works.
            with explained(), self._db.new_connection():
                pass
        now = time.monotonic()
        if now - last_contact > pause + lease / 3 or contact.server_start != self._server_start:
            self._healthy_since = now
        self._last_contact, self._server_start = now, contact.server_start
        if contact.any_lapsed and now - self._healthy_since >= lease:
            # By the time of that contact: PostgreSQL may freeze before the next statement.
            while self._db.transact(lambda sql: self._reap_some(sql, contact.now)) == _SET:
                continue
        if ended := leases.disconnect_orphans(self._db):
            logger.warning("Ended %d transactions of runs that had lost their jobs", ended)
        return pause

    def _reap_some(self, transaction: Transaction, cutoff: datetime) -> int:
        lapsed = leases.lock_lapsed(transaction, cutoff, _SET)
        endings = [
            Ending(job.id, *(_CUT_SHORT if job.worker_stopping else _LAPSED)) for job in lapsed
        ]
        return len(conclude(transaction, self._settings, endings))
