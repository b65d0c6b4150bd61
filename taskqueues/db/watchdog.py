"""Detecting and closing connections to PostgreSQL that have hung.

If a proxy keeps acknowledging packets after the server behind it is gone, TCP keepalives never
fail, and libpq waits forever. So a thread watches for calls that take long, and asks PostgreSQL
over a new connection whether it is still working on them. If it is not, the thread shuts their
sockets down, and the calls fail as they would on any broken connection.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psycopg2
from psycopg2 import extensions

from taskqueues.db.forks import reset_after_fork
from taskqueues.db.prepared import Driver, is_direct
from taskqueues.db.roles import AS_LOGIN
from taskqueues.db.watched import Call, WatchedConnection, shut_down_socket, with_deadline

logger = logging.getLogger(__name__)

# The backend may be idle only because it has just replied. Allow this long for the reply to arrive.
_IN_TRANSIT_SECONDS = 0.5

# The state is NULL for another user's backend, and 'disabled' without track_activities.
_ACTIVITY = f"{AS_LOGIN} SELECT state, wait_event FROM pg_stat_activity WHERE pid = %s"
# The connection may have gone on to another statement since the cancel was asked for.
_CANCEL = f"""{AS_LOGIN}
    SELECT pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE pid = %s AND (query_start > clock_timestamp() - %s * interval '1 second') IS NOT TRUE
"""


class Watchdog:
    def __init__(self, lease: float, connect: Callable[[], AbstractContextManager[Driver]]) -> None:
        # How many seconds a call may take before it is checked. A worker renews its leases when a
        # third of the lease has passed. If that call hangs, there must still be time to renew on a
        # new connection.
        self._patience = min(max(lease / 4, 0.5), 10)
        # How many seconds a `brief` call may take if PostgreSQL cannot be asked about it.
        self._limit = min(max(lease, 5), 60)
        self._connect = connect
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.calls: dict[WatchedConnection, Call] = {}
        self._alarm: tuple[float, Callable[[], None]] | None = None
        self._lock = threading.Lock()
        self._stopping: threading.Event | None = None

    def watch(self, connection: object) -> None:
        # A user's `do_connect` hook can return a plain connection, which cannot be watched.
        if not isinstance(connection, WatchedConnection):
            return
        connection.watchdog = self
        # Starting a thread raises RuntimeError during interpreter exit.
        with self._lock, suppress(RuntimeError):
            if self._stopping is None:
                stopping = threading.Event()
                name = "taskqueues-watchdog"
                threading.Thread(target=self._run, args=[stopping], name=name, daemon=True).start()
                self._stopping = stopping

    @contextmanager
    def after(self, seconds: float, ring: Callable[[], None]) -> Iterator[None]:
        """If the block runs longer than `seconds`, call `ring` periodically until the block ends.

        This is unrelated to hung connections. It uses the watchdog's thread to save starting
        another.
        """
        self._alarm = time.monotonic() + seconds, ring
        try:
            yield
        finally:
            self._alarm = None

    def cancel_statement(self, connection: WatchedConnection) -> None:
        """The driver's own `cancel` holds the GIL until it has an answer, which may never come."""
        asked_at = time.monotonic()
        with suppress(Exception):  # a `do_connect` hook can raise anything
            try:
                with self._connect() as other, with_deadline(other):
                    if is_direct(other):
                        pid = connection.get_backend_pid()
                        other.cursor().execute(_CANCEL, [pid, time.monotonic() - asked_at])
                        return
            except psycopg2.OperationalError as error:
                if "FATAL:" not in str(error):
                    raise
            # A pooler, or a server with no free connection, has just answered.
            connection.cancel()

    def close(self) -> None:
        with self._lock:
            if self._stopping:
                self._stopping.set()
            self._stopping = None

    def _run(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._patience / 4):
            if (alarm := self._alarm) and time.monotonic() > alarm[0]:
                alarm[1]()
            for connection, call in self.calls.copy().items():
                now = time.monotonic()
                pause = self._patience if call.is_brief else self._limit
                if now - call.began > self._patience and now - call.asked_at > pause:
                    call.asked_at = now
                    self._check_slow_call(connection, call)

    def _check_slow_call(self, connection: WatchedConnection, call: Call) -> None:
        try:
            working = self._is_working(connection.get_backend_pid(), call)
        except Exception:  # a `do_connect` hook can raise anything
            logger.debug("Could not ask PostgreSQL about a slow statement", exc_info=True)
            working = None
        if working is False:
            time.sleep(_IN_TRANSIT_SECONDS)
        waited = time.monotonic() - call.began
        overdue = call.is_brief and waited > self._limit
        has_answer = connection.info.transaction_status != extensions.TRANSACTION_STATUS_ACTIVE
        if self.calls.get(connection) is not call or (call.converts and has_answer):
            return
        if working is False or (working is None and overdue):
            logger.warning("Giving up on a connection to PostgreSQL, silent for %.0f s", waited)
            connection.went_silent = True
            shut_down_socket(connection)
        elif overdue and not call.has_warned:
            call.has_warned = True
            logger.warning("A statement has run, or waited for a lock, for %.0f s", waited)

    def _is_working(self, pid: int, call: Call) -> bool | None:
        """Return whether PostgreSQL is still executing the call, or None if that is unknown.

        It is always unknown behind a pooler, because the process id that a pooler gives is made up.
        """
        with self._connect() as probe, with_deadline(probe), probe.cursor() as cursor:
            if not is_direct(probe):
                return None
            cursor.execute(_ACTIVITY, [pid])
            state, waits_for = cursor.fetchone() or ("gone", None)
        if state in (None, "disabled") or (waits_for == "ClientWrite" and call.is_brief):
            return None
        return bool(state == "active")
