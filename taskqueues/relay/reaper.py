"""Taking jobs back from workers that have stopped renewing their leases."""

import logging
import threading
import time
from datetime import datetime

from sqlalchemy import text

from taskqueues.errors import TaskQueuesError
from taskqueues.parts import Outbox
from taskqueues.store.conclude import reap
from taskqueues.store.leases import end_orphaned_transactions

logger = logging.getLogger(__name__)

_CONTACT = text("SELECT taskqueues.now() AS now, pg_postmaster_start_time() AS server_start")


def reap_until(outbox: Outbox, stopping: threading.Event) -> None:
    """Reap only after a full lease of unbroken contact with PostgreSQL.

    While it was away no worker could renew, so every lease looks lapsed when it comes back. This
    has a thread to itself, so that a slow broker is not taken for a break in that contact.
    """
    lease = outbox.settings.lease_seconds
    pause = min(lease / 6, 2)
    healthy_since = last_contact = float("-inf")
    server_start: datetime | None = None
    while not stopping.wait(pause):
        try:
            contact = outbox.db.execute(_CONTACT)[0]
            now = time.monotonic()
            if now - last_contact > pause + lease / 3 or contact.server_start != server_start:
                healthy_since = now
            last_contact, server_start = now, contact.server_start
            if now - healthy_since >= lease:
                # By the time of that contact: PostgreSQL may freeze before the next statement.
                reap(outbox, contact.now)
            if ended := end_orphaned_transactions(outbox.db):
                logger.warning("Ended %d transactions of runs that had lost their jobs", ended)
        except TaskQueuesError:
            last_contact = float("-inf")
        except Exception:
            logger.exception("Could not reap leases")
