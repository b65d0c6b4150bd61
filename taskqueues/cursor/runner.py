"""Runs one period of a cursor while holding its lock."""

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
from taskqueues.db.fenced import FencedSession, call_logged
from taskqueues.db.marks import Mark
from taskqueues.db.outage import retry_during_outage
from taskqueues.errors import DatabaseUnavailable

_STDERR = 2


class CursorRun:
    """The argument that a cursor's function receives."""

    def __init__(self, lock: Lock, session: FencedSession) -> None:
        self._session = session
        self.scope: str = lock.key.scope
        #: The start of the period to run, in UTC.
        self.watermark: datetime = lock.watermark
        #: A fencing token, which is higher for each later holder of the lock. Pass it to another
        #: system, so that it can refuse writes from a runner that has lost the lock.
        self.fence: int = lock.fence

    @property
    def session(self) -> Session:
        """A session whose writes commit together with the cursor's advance, or not at all."""
        return retry_during_outage(self._session.get)


def run_period(
    db: Database,
    key: CursorKey,
    terms: Terms,
    function: Callable[[CursorRun], object],
    *,
    atomic: bool = False,
) -> datetime:
    """With `atomic`, the function's writes through Django commit with the cursor's advance."""
    lock = acquire(db, key, terms)
    session = FencedSession(db, lock.token, Mark.CURSOR)
    returned = False
    try:
        with _watchdog(terms.timeout), _heartbeat(db, lock, terms):
            if atomic:
                retry_during_outage(lambda: session.open(on_framework=True))
            function(CursorRun(lock, session))
            returned = True
            retry_during_outage(session.open)
            if not session.commit_if(lambda c: lock.roll_forward(c, terms.interval)):
                raise LockLost(
                    f"the run of {key} for {lock.watermark} committed nothing: it outlasted its "
                    "timeout or its lock, or an operator moved the cursor"
                )
    except BaseException as error:
        # If the function raised an ordinary exception, we know that the period is not done. In any
        # other case (it returned but we could not commit, the connection broke, or the process is
        # exiting) its work may have taken effect, which counts as a crash for `on_crash="hold"`.
        in_doubt = returned or session.is_broken or not isinstance(error, Exception)
        session.close()
        with suppress(DatabaseUnavailable):  # if we cannot unlock, the lock expires by itself
            reason = f"{type(error).__name__}: {error}"
            lock.unlock(db, reason, hold=in_doubt and terms.hold_on_crash)
        raise
    session.close()
    for hook in session.on_commit:
        call_logged(hook)
    return lock.watermark


@contextmanager
def _watchdog(timeout: float) -> Iterator[None]:
    """In a prefork pool, kill this process just before the timeout lets another take the lock.

    faulthandler's timer does not need the GIL, so it also stops a run that is stuck in C code. It
    prints the traceback first.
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
    """If the cursor has a `lease`, keep renewing the lock from a background thread."""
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
