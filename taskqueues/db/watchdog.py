"""Giving up on connections that have gone silent.

A proxy that still acknowledges packets defeats TCP's keepalives, and libpq then waits without end.
So a thread looks at the calls that have lasted long, and asks PostgreSQL over a new connection
whether it is still working on them. If not, it shuts their sockets, and they fail as they would on
any broken connection.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import psycopg2
from psycopg2 import extensions

from taskqueues.db.context import Scoped
from taskqueues.db.forks import reset_after_fork
from taskqueues.db.prepared import Driver, is_direct
from taskqueues.db.roles import AS_LOGIN, split_role

logger = logging.getLogger(__name__)

_ASK_SECONDS = 5
# An answer can be on its way while the backend is already idle.
_IN_TRANSIT_SECONDS = 0.5

# The state is NULL for another user's backend, and 'disabled' without track_activities.
_ACTIVITY = f"{AS_LOGIN} SELECT state, wait_event FROM pg_stat_activity WHERE pid = %s"

_brief: ContextVar[bool] = ContextVar("taskqueues_brief", default=False)


def brief() -> Scoped[bool]:
    """The statements inside are short, so they are given up on even if nobody can be asked."""
    return Scoped(_brief, True)


@dataclass
class _Call:
    began: float
    is_brief: bool
    asked_at: float = float("-inf")
    complained: bool = False


class WatchedConnection(extensions.connection):
    watchdog: "Watchdog | None" = None
    went_silent = False
    # SQL that must come first in each transaction.
    preamble = ""

    def __init__(self, dsn: str) -> None:
        dsn, role = split_role(dsn)
        super().__init__(dsn)
        if role:
            self._assume(extensions.quote_ident(role, self))

    def _assume(self, role: str) -> None:
        self.autocommit = True
        if is_direct(self):
            with self.cursor() as cursor:
                cursor.execute(f"SET ROLE {role}")
        else:  # a pooler may hand each transaction to another server connection
            self.preamble = f"SET LOCAL ROLE {role};"
        self.autocommit = False

    def commit(self) -> None:
        self.watched(super().commit)

    def rollback(self) -> None:
        self.watched(super().rollback)

    def watched(self, call: Callable[..., None], *args: object) -> None:
        calls = self.watchdog.calls if self.watchdog else {}
        calls[self] = _Call(time.monotonic(), _brief.get())
        try:
            call(*args)
        finally:
            calls.pop(self, None)


class WatchedCursor(extensions.cursor):
    def execute(self, query: Any, vars: Any = None) -> None:
        if isinstance(self.connection, WatchedConnection):
            preamble = self.connection.preamble
            if preamble and not self.connection.info.transaction_status and not self.name:
                query, vars = preamble.encode() + self.mogrify(query, vars), None
            self.connection.watched(super().execute, query, vars)
        else:
            super().execute(query, vars)


class Watchdog:
    def __init__(self, lease: float, connect: Callable[[], AbstractContextManager[Driver]]) -> None:
        # A heartbeat is a third of a lease in, and must have time to renew on a new connection.
        self._patience = min(max(lease / 4, 0.5), 10)
        self._limit = min(max(lease, 5), 60)
        self._connect = connect
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.calls: dict[WatchedConnection, _Call] = {}
        self._alarm: tuple[float, Callable[[], None]] | None = None
        self._lock = threading.Lock()
        self._stopping: threading.Event | None = None

    def watch(self, connection: object) -> None:
        # A `do_connect` hook can bring a connection of its own making.
        if not isinstance(connection, WatchedConnection):
            return
        connection.watchdog = self
        with self._lock, suppress(RuntimeError):  # no thread is to be had at exit
            if self._stopping is None:
                stopping = threading.Event()
                name = "taskqueues-watchdog"
                threading.Thread(target=self._run, args=[stopping], name=name, daemon=True).start()
                self._stopping = stopping

    @contextmanager
    def after(self, seconds: float, ring: Callable[[], None]) -> Iterator[None]:
        """Lend the thread: from then until the block's end, it calls `ring` in each round."""
        self._alarm = time.monotonic() + seconds, ring
        try:
            yield
        finally:
            self._alarm = None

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
                    self._look_into(connection, call)

    def _look_into(self, connection: WatchedConnection, call: _Call) -> None:
        try:
            working = self._is_working(connection.get_backend_pid(), call)
        except Exception:  # a `do_connect` hook can raise anything
            logger.debug("Could not ask PostgreSQL about a slow statement", exc_info=True)
            working = None
        if working is False:
            time.sleep(_IN_TRANSIT_SECONDS)
        waited = time.monotonic() - call.began
        overdue = call.is_brief and waited > self._limit
        if self.calls.get(connection) is not call:
            return
        if working is False or (working is None and overdue):
            logger.warning("Giving up on a connection to PostgreSQL, silent for %.0f s", waited)
            connection.went_silent = True
            _shut(connection)
        elif overdue and not call.complained:
            call.complained = True
            logger.warning("A statement has run, or waited for a lock, for %.0f s", waited)

    def _is_working(self, pid: int, call: _Call) -> bool | None:
        """Return None if that cannot be told, as behind a pooler, which makes up process ids."""
        with self._connect() as probe, probe.cursor() as cursor:
            give_up = threading.Timer(_ASK_SECONDS, _shut, [probe])
            give_up.daemon = True
            give_up.start()
            try:
                if not is_direct(probe):
                    return None
                cursor.execute(_ACTIVITY, [pid])
                state, waits_for = cursor.fetchone() or ("gone", None)
            finally:
                give_up.cancel()
        if state in (None, "disabled") or (waits_for == "ClientWrite" and call.is_brief):
            return None
        return bool(state == "active")


def _shut(connection: Driver) -> None:
    """Wake whoever waits on the connection. Closing it would take the lock that they hold."""
    with (
        suppress(psycopg2.Error, OSError),
        socket.socket(fileno=os.dup(connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
