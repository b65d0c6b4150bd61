"""Doing one period under the lock."""

import faulthandler
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from celery.utils.log import current_process_index
from sqlalchemy.orm import Session

from taskqueues.cursor.errors import LockLost
from taskqueues.cursor.lock import Lock, acquire
from taskqueues.cursor.terms import CursorKey, Terms
from taskqueues.db.engine import Database
from taskqueues.db.fenced import FencedSession
from taskqueues.db.marks import Mark
from taskqueues.db.outage import outlasting_outage
from taskqueues.errors import DatabaseUnavailable

_STDERR = 2


class CursorRun:
    """What a cursor's function is given."""

    def __init__(self, lock: Lock, session: FencedSession) -> None:
        self._session = session
        self.scope: str = lock.key.scope
        #: When the period to do begins, in UTC.
        self.watermark: datetime = lock.watermark
        #: Higher for each later holder of the lock, so that another system can refuse an old one.
        self.fence: int = lock.fence

    @property
    def session(self) -> Session:
        """Commits together with the cursor's move, or not at all."""
        return outlasting_outage(self._session.get)


def run_period(
    db: Database, key: CursorKey, terms: Terms, function: Callable[[CursorRun], object]
) -> datetime:
    lock = acquire(db, key, terms)
    session = FencedSession(db, lock.token, Mark.CURSOR)
    returned = False
    try:
        with _watchdog(terms.timeout), _heartbeat(db, lock, terms):
            function(CursorRun(lock, session))
            returned = True
            outlasting_outage(session.get)
            if not session.commit_if(lambda c: lock.roll_forward(c, terms.interval)):
                raise LockLost(
                    f"the run of {key} for {lock.watermark} committed nothing: it outlasted its "
                    "timeout or its lock, or an operator moved the cursor"
                )
    except BaseException as error:
        # A function that raises has said that the period is not done. Any other end leaves doubt.
        in_doubt = returned or session.is_broken or not isinstance(error, Exception)
        session.close()
        with suppress(DatabaseUnavailable):  # if we cannot unlock, the lock expires by itself
            reason = f"{type(error).__name__}: {error}"
            lock.unlock(db, reason, hold=in_doubt and terms.hold_on_crash)
        raise
    session.close()
    return lock.watermark


@contextmanager
def _watchdog(timeout: float) -> Iterator[None]:
    """End a prefork pool's process just before its lock can be taken over.

    faulthandler's timer needs no GIL, so it also stops a run that is stuck in C, and logs where.
    """
    if current_process_index() is None:
        yield
        return
    faulthandler.dump_traceback_later(timeout - min(timeout / 10, 1), exit=True, file=_STDERR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _heartbeat(db: Database, lock: Lock, terms: Terms) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(terms.lock_seconds / 3):
            with suppress(DatabaseUnavailable):
                lock.renew(db, terms.lock_seconds)

    if terms.lease:
        threading.Thread(target=beat, name="taskqueues-cursor", daemon=True).start()
    try:
        yield
    finally:
        done.set()
