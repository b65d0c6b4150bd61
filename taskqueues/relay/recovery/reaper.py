"""Taking jobs back from workers that have stopped renewing their leases.

A running job has a *lease*: a time until which it belongs to its worker, and which that worker
keeps extending. If the lease lapses, the worker is taken for dead and the job can run elsewhere.
"""

import logging
import time
from datetime import datetime, timedelta

from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.sql import Transaction
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.settings import Settings
from taskqueues.store.lifecycle import leases
from taskqueues.store.lifecycle.conclude import conclude

logger = logging.getLogger(__name__)

_BATCH_SIZE = 200
_LAPSED = Outcome.LOST, "its worker's lease lapsed"
_CUT_SHORT = Outcome.INTERRUPTED, "its worker was killed while it was shutting down"
_UNCONFIRMED = Outcome.INTERRUPTED, "its remote worker never confirmed the claim"
# While no gateway is up, a remote worker's lease must have lapsed this long ago to be taken back.
_WAIT_FOR_A_GATEWAY = timedelta(hours=1)


class Reaper:
    """Takes jobs back only once PostgreSQL has been healthy for a whole lease period.

    No worker can renew during an outage, so right after one every lease looks lapsed. Remote
    workers renew through a gateway, so the same holds for them after a time without one.
    """

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._healthy_since = self._last_contact = self._no_gateway_at = float("-inf")
        self._server_start: datetime | None = None

    def run_once(self) -> float:
        lease = self._settings.lease_seconds
        pause = min(lease / 6, 2)
        # If this round raises, `_last_contact` stays cleared, and the healthy period starts again.
        last_contact, self._last_contact = self._last_contact, float("-inf")
        contact = leases.contact(self._db)
        if contact.any_lapsed:
            # Check that PostgreSQL accepts new connections. If it does not, workers may be unable
            # to renew even though our own connection works, so this raises and nothing is reaped.
            with explained(), self._db.new_connection():
                pass
        now = time.monotonic()
        if now - last_contact > pause + lease / 3 or contact.server_start != self._server_start:
            self._healthy_since = now
        self._last_contact, self._server_start = now, contact.server_start
        if not contact.has_gateway:
            self._no_gateway_at = now
        gateway_was_down = now - self._no_gateway_at < lease
        remote = contact.now - _WAIT_FOR_A_GATEWAY if gateway_was_down else contact.now
        if contact.any_lapsed and now - self._healthy_since >= lease:
            # Use the time of the health check as the cutoff. PostgreSQL may freeze after it, and
            # leases that lapse during the freeze must not count.
            while (
                self._db.transact(lambda sql: self._reap_some(sql, contact.now, remote))
                == _BATCH_SIZE
            ):
                continue
        if ended := leases.disconnect_orphans(self._db):
            logger.warning("Ended %d transactions of runs that had lost their jobs", ended)
        return pause

    def _reap_some(self, transaction: Transaction, cutoff: datetime, remote: datetime) -> int:
        lapsed = leases.lock_lapsed(transaction, cutoff, remote, _BATCH_SIZE)
        return len(conclude(transaction, self._settings, [_ending_of(job) for job in lapsed]))


def _ending_of(job: leases.Lapsed) -> Ending:
    if job.unconfirmed:
        return Ending(job.id, *_UNCONFIRMED)
    return Ending(job.id, *(_CUT_SHORT if job.worker_stopping else _LAPSED))
