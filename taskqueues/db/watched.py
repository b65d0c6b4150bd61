"""Connections and cursors that tell the watchdog (`watchdog.py`) which calls are under way."""

import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import psycopg2
from psycopg2 import extensions

from taskqueues.blocking import run_statement
from taskqueues.db.context import Scoped
from taskqueues.db.forks import delaying_forks
from taskqueues.db.prepared import Driver, is_direct
from taskqueues.db.roles import split_role

T = TypeVar("T")

_SET_UP_SECONDS = 10

_brief: ContextVar[bool] = ContextVar("taskqueues_brief", default=False)


def brief() -> Scoped[bool]:
    """Declare that the statements in the block should be quick.

    If one hangs and the watchdog cannot find out why, it eventually closes the connection. A
    statement outside such a block may be a user's long query, so it is interrupted only if
    PostgreSQL confirms that it is not running.
    """
    return Scoped(_brief, True)


@dataclass
class Call:
    began: float
    is_brief: bool
    # It also converts the rows that it fetches. That can take long, while the server is idle.
    converts: bool = False
    asked_at: float = float("-inf")
    has_warned: bool = False


class _Watcher(Protocol):
    calls: "dict[WatchedConnection, Call]"

    def cancel_statement(self, connection: "WatchedConnection") -> None: ...


class WatchedConnection(extensions.connection):
    watchdog: _Watcher | None = None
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

    def lobject(self, *args: Any, **more: Any) -> Any:
        self.send_preamble()
        return super().lobject(*args, **more)

    @property
    def unsent_preamble(self) -> str:
        return "" if self.preamble and self.info.transaction_status else self.preamble

    def send_preamble(self) -> None:
        """Do this before a call that cannot take it along."""
        if self.unsent_preamble:
            with self.cursor() as cursor:
                cursor.execute("SELECT")

    def set_isolation_level(self, level: int | None) -> None:
        """On leaving autocommit mode, this can send a statement."""
        self.watched(super().set_isolation_level, level)

    def commit(self) -> None:
        self.watched(super().commit)

    def rollback(self) -> None:
        self.watched(super().rollback)

    def watched(self, call: Callable[..., T], *args: object, converts: bool = False) -> T:
        calls = self.watchdog.calls if self.watchdog else {}
        calls[self] = Call(time.monotonic(), _brief.get(), converts)
        try:
            if self.is_set_up and (args or self.info.transaction_status):
                return run_statement(partial(call, *args), self._cancel_statement)
            return call(*args)
        finally:
            calls.pop(self, None)

    def timed_apart(self, rows: Iterable[T]) -> Iterator[T]:
        """Time each row of an `executemany` as a call, but not the wait for the next row."""
        calls = self.watchdog.calls if self.watchdog else {}
        is_brief = calls.pop(self, Call(0, False)).is_brief
        for row in rows:
            calls[self] = Call(time.monotonic(), is_brief)
            yield row
            calls.pop(self, None)

    def _cancel_statement(self) -> None:
        if self.watchdog:
            self.watchdog.cancel_statement(self)


class WatchedCursor(extensions.cursor):
    connection: WatchedConnection

    def execute(self, query: Any, vars: Any = None) -> None:
        if self.name:
            self.connection.send_preamble()
        elif preamble := self.connection.unsent_preamble:
            query, vars = preamble.encode() + self.mogrify(query, vars), None
        self.connection.watched(super().execute, query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        self.connection.send_preamble()
        self.connection.watched(super().executemany, query, self.connection.timed_apart(vars_list))

    def callproc(self, procname: Any, parameters: Any = None) -> Any:
        self.connection.send_preamble()
        return self.connection.watched(super().callproc, procname, parameters)

    def copy_expert(self, *args: Any, **more: Any) -> None:
        self.connection.send_preamble()
        super().copy_expert(*args, **more)

    def copy_from(self, *args: Any, **more: Any) -> None:
        self.connection.send_preamble()
        super().copy_from(*args, **more)

    def copy_to(self, *args: Any, **more: Any) -> None:
        self.connection.send_preamble()
        super().copy_to(*args, **more)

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


@cache
def _watching(kind: type) -> type:
    """Return a cursor class that is like the given one, such as `RealDictCursor`, but watched."""
    if issubclass(kind, WatchedCursor):
        return kind
    bases = [WatchedCursor] if kind is extensions.cursor else [kind, WatchedCursor]
    return type(kind.__name__, tuple(bases), {})


@contextmanager
def with_deadline(connection: Driver) -> Iterator[None]:
    """Break the connection if the block takes long. This is for those that no watchdog has yet."""
    timer = threading.Timer(_SET_UP_SECONDS, shut_down_socket, [connection])
    timer.daemon = True
    with suppress(RuntimeError):  # the interpreter is exiting
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def shut_down_socket(connection: Driver) -> None:
    """Shut the socket down, so that the thread that is blocked on it gets an error.

    `connection.close()` would not do: it needs the lock that the blocked thread holds. Nor would
    `os.dup`, since on Windows a socket is not a file descriptor.
    """
    with (
        suppress(psycopg2.Error, OSError),
        socket.socket(fileno=socket.dup(connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
