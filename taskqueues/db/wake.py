"""Telling relays that a queue has new work. Best effort: relays also poll.

A NOTIFY inside the producer's transaction would take a cluster-wide lock until the commit is on
disk, and so serialise all producers. A thread sends it afterwards, on a connection of its own.
"""

import logging
import threading
import time
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event

from taskqueues.db.forks import reset_after_fork
from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import Sql

CHANNEL = "taskqueues"

logger = logging.getLogger(__name__)

# The pause after a notification. It doubles while there is always another one to send, which
# happens only when jobs are being sent hundreds of times a second.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.016
_COMMIT_PAUSE = 0.0002
_LONGEST_COMMIT_WAIT = 0.5

# Notifies only for the transactions that PostgreSQL reports as committed. The client cannot be
# trusted to know: SQLAlchemy fires its commit event before it commits, and a raw connection has no
# such event. PostgreSQL merges duplicate notifications.
_NOTIFY_SQL = f"""
    WITH news AS MATERIALIZED (
        SELECT xid, queue, pg_xact_status(CAST(xid AS xid8)) AS status
        FROM unnest(:xids, :queues) AS given (xid, queue))
    SELECT xid, queue, status,
        CASE WHEN xid IS NULL OR status = 'committed' THEN pg_notify('{CHANNEL}', queue) END AS sent
    FROM news
"""
_NOTIFY = Prepared("notify", _NOTIFY_SQL, xids="text[]", queues="text[]")

# The notifications to send. It maps (transaction id, queue) to the time of the request. The
# transaction id is None if the work has already been committed.
_Requests = dict[tuple[str | None, str], float]


class Waker:
    def __init__(self, db: Sql) -> None:
        self._db = db
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._requests: _Requests = {}
        self._uncommitted: WeakKeyDictionary[Connection, tuple[str, set[str]]] = WeakKeyDictionary()

    def wake(self, queues: set[str], xid: str | None = None) -> None:
        if all((xid, queue) in self._requests for queue in queues):
            return
        with self._changed:
            self._requests.update(((xid, queue), time.monotonic()) for queue in queues)
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, name="taskqueues-waker", daemon=True
                )
                self._thread.start()
            self._changed.notify()

    def wake_after_commit(self, connection: Connection, xid: str, queues: set[str]) -> None:
        """Wake the relays if, and when, a caller commits its own transaction `xid`."""
        known = self._uncommitted.get(connection)
        if known is None:
            event.listen(connection, "commit", self._on_commit)
        if known is not None and known[0] == xid:
            known[1].update(queues)
        else:
            self._uncommitted[connection] = xid, queues

    def close(self) -> None:
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify()
        if thread:
            thread.join(1)

    def _on_commit(self, connection: Connection) -> None:
        xid, queues = self._uncommitted.get(connection, (None, set()))
        if queues:
            try:
                self.wake(queues, xid)
            # A thread could not be started, as at interpreter exit. That must not make the
            # application's commit fail.
            except RuntimeError:
                self._thread = None
            queues.clear()

    def _run(self) -> None:
        me, uncommitted = threading.current_thread(), _Requests()
        rest = _SHORTEST_PAUSE
        while True:
            # Back off: the longer a transaction stays open, the less often its status is polled.
            waited = time.monotonic() - max(uncommitted.values(), default=0)
            pause = max(waited / 2, _COMMIT_PAUSE) if uncommitted else None
            with self._changed:
                self._changed.wait_for(lambda: self._requests or self._thread is not me, pause)
                requests, self._requests = uncommitted | self._requests, {}
            if not requests:
                return
            try:
                uncommitted = self._send(requests)
            except Exception:
                logger.debug("Could not wake the relays", exc_info=True)
                uncommitted = {}
                time.sleep(1)
            if len(uncommitted) < len(requests) or self._thread is not me:
                time.sleep(rest)
                rest = min(2 * rest, _LONGEST_PAUSE) if self._requests else _SHORTEST_PAUSE

    def _send(self, requests: _Requests) -> _Requests:
        """Send the notifications whose transactions have committed, and return those to try again.

        A transaction that is still open after `_LONGEST_COMMIT_WAIT` is left to the relays'
        polling.
        """
        xids, queues = zip(*requests, strict=True)
        rows = self._db.fetch(_NOTIFY, {"xids": xids, "queues": queues}).rows
        since = time.monotonic() - _LONGEST_COMMIT_WAIT
        still_open = ((xid, queue) for xid, queue, status, _ in rows if status == "in progress")
        return {each: requests[each] for each in still_open if requests[each] > since}
