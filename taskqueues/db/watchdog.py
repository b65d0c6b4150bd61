"""Detecting and closing connections to PostgreSQL that have hung.

If a proxy keeps acknowledging packets after the server behind it is gone, TCP keepalives never
fail, and libpq waits forever. So a thread watches for calls that take long, and asks PostgreSQL
over a new connection whether it is still working on them. If it is not, the thread shuts their
sockets down, and the calls fail as they would on any broken connection.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import psycopg2
from psycopg2 import extensions

from taskqueues.blocking import run_statement
from taskqueues.db.context import Scoped
from taskqueues.db.forks import delaying_forks, reset_after_fork
from taskqueues.db.prepared import Driver, is_direct
from taskqueues.db.roles import AS_LOGIN, split_role

T = TypeVar("T")

logger = logging.getLogger(__name__)

_SET_UP_SECONDS = 10
# The backend may be idle only because it has just replied. Allow this long for the reply to arrive.
_IN_TRANSIT_SECONDS = 0.5

# The state is NULL for another user's backend, and 'disabled' without track_activities.
_ACTIVITY = f"{AS_LOGIN} SELECT state, wait_event FROM pg_stat_activity WHERE pid = %s"
# The connection may have gone on to another statement since the cancel was asked for.
_CANCEL = f"""{AS_LOGIN}
    SELECT pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE pid = %s AND (query_start > clock_timestamp() - %s * interval '1 second') IS NOT TRUE
"""

_brief: ContextVar[bool] = ContextVar("taskqueues_brief", default=False)


def brief() -> Scoped[bool]:
    """Declare that the statements in the block should be quick.

    If one hangs and the watchdog cannot find out why, it eventually closes the connection. A
    statement outside such a block may be a user's long query, so it is interrupted only if
    PostgreSQL confirms that it is not running.
    """
    return Scoped(_brief, True)


@dataclass
class _Call:
    began: float
    is_brief: bool
    # It also converts the rows that it fetches. That can take long, while the server is idle.
    converts: bool = False
    asked_at: float = float("-inf")
    has_warned: bool = False


class WatchedConnection(extensions.connection):
    watchdog: "Watchdog | None" = None
    went_silent = False
    # SQL to send at the start of each transaction. It sets the role when behind a pooler.
    preamble = ""
    # False while SQLAlchemy's `connect` listeners run. They hold a lock, so they must not let
    # another job of the asyncio pool run.
    is_set_up = False

    def __init__(self, dsn: str) -> None:
        dsn, role = split_role(dsn)
        with delaying_forks():  # libpq takes locks of Kerberos and OpenSSL
            super().__init__(dsn)
        if role:
            with with_deadline(self):
                self._assume(extensions.quote_ident(role, self))

    def _assume(self, role: str) -> None:
        self.autocommit = True
        if is_direct(self):
            with self.cursor() as cursor:
                cursor.execute(f"SET ROLE {role}")
        else:  # a pooler may hand each transaction to another server connection
            self.preamble = f"SET LOCAL ROLE {role};"
        self.autocommit = False

    def cursor(self, name: Any = None, cursor_factory: Any = None, *args: Any, **more: Any) -> Any:
        default: Any = self.cursor_factory
        kind = cursor_factory or default or WatchedCursor
        kind = _watching(kind) if isinstance(kind, type) else kind
        return super().cursor(name, kind, *args, **more)

    def set_isolation_level(self, level: int | None) -> None:
        """On leaving autocommit mode, this can send a statement."""
        self.watched(super().set_isolation_level, level)

    def commit(self) -> None:
        self.watched(super().commit)

    def rollback(self) -> None:
        self.watched(super().rollback)

    def watched(self, call: Callable[..., T], *args: object, converts: bool = False) -> T:
        calls = self.watchdog.calls if self.watchdog else {}
        calls[self] = _Call(time.monotonic(), _brief.get(), converts)
        try:
            if self.is_set_up and (args or self.info.transaction_status):
                return run_statement(partial(call, *args), self._cancel_statement)
            return call(*args)
        finally:
            calls.pop(self, None)

    def timed_apart(self, rows: Iterable[T]) -> Iterator[T]:
        """Time each row of an `executemany` as a call, but not the wait for the next row."""
        calls = self.watchdog.calls if self.watchdog else {}
        is_brief = calls.pop(self, _Call(0, False)).is_brief
        for row in rows:
            calls[self] = _Call(time.monotonic(), is_brief)
            yield row
            calls.pop(self, None)

    def _cancel_statement(self) -> None:
        if self.watchdog:
            self.watchdog.cancel_statement(self)


class WatchedCursor(extensions.cursor):
    connection: WatchedConnection

    def execute(self, query: Any, vars: Any = None) -> None:
        if self.name:
            self._send_preamble()
        elif preamble := self._preamble:
            query, vars = preamble.encode() + self.mogrify(query, vars), None
        self.connection.watched(super().execute, query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        self._send_preamble()
        self.connection.watched(super().executemany, query, self.connection.timed_apart(vars_list))

    def callproc(self, procname: Any, parameters: Any = None) -> Any:
        self._send_preamble()
        return self.connection.watched(super().callproc, procname, parameters)

    def __next__(self) -> Any:
        if self.name and self.rownumber >= self.rowcount:
            return self._watched_if_named(super().__next__)
        return super().__next__()

    def fetchone(self) -> Any:
        return self._watched_if_named(super().fetchone)

    def fetchmany(self, size: int | None = None) -> Any:
        return self._watched_if_named(super().fetchmany, size)

    def fetchall(self) -> Any:
        return self._watched_if_named(super().fetchall)

    def close(self) -> None:
        self._watched_if_named(super().close)

    def _watched_if_named(self, call: Callable[..., T], *args: object) -> T:
        """Only a cursor with a name leaves its rows on the server."""
        return self.connection.watched(call, *args, converts=True) if self.name else call(*args)

    @property
    def _preamble(self) -> str:
        preamble = self.connection.preamble
        return "" if preamble and self.connection.info.transaction_status else preamble

    def _send_preamble(self) -> None:
        """Do this before a call that cannot take it along."""
        if self._preamble:
            with self.connection.cursor() as cursor:
                cursor.execute("SELECT")


@cache
def _watching(kind: type) -> type:
    """Return a cursor class that is like the given one, such as `RealDictCursor`, but watched."""
    if issubclass(kind, WatchedCursor):
        return kind
    bases = [WatchedCursor] if kind is extensions.cursor else [kind, WatchedCursor]
    return type(kind.__name__, tuple(bases), {})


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
        self.calls: dict[WatchedConnection, _Call] = {}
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
        # A `do_connect` hook can raise anything.
        with suppress(Exception), self._connect() as other, with_deadline(other):
            if is_direct(other):
                pid = connection.get_backend_pid()
                other.cursor().execute(_CANCEL, [pid, time.monotonic() - asked_at])
            else:  # only the pooler knows the backend, and it has just answered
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

    def _check_slow_call(self, connection: WatchedConnection, call: _Call) -> None:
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
            _shut_down_socket(connection)
        elif overdue and not call.has_warned:
            call.has_warned = True
            logger.warning("A statement has run, or waited for a lock, for %.0f s", waited)

    def _is_working(self, pid: int, call: _Call) -> bool | None:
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


@contextmanager
def with_deadline(connection: Driver) -> Iterator[None]:
    """Break the connection if the block takes long. This is for those that no watchdog has yet."""
    timer = threading.Timer(_SET_UP_SECONDS, _shut_down_socket, [connection])
    timer.daemon = True
    with suppress(RuntimeError):  # the interpreter is exiting
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _shut_down_socket(connection: Driver) -> None:
    """Shut the socket down, so that the thread that is blocked on it gets an error.

    `connection.close()` would not do: it needs the lock that the blocked thread holds. Nor would
    `os.dup`, since on Windows a socket is not a file descriptor.
    """
    with (
        suppress(psycopg2.Error, OSError),
        socket.socket(fileno=socket.dup(connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
