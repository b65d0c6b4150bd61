"""`Database`: the library's own pool of connections to PostgreSQL."""

import random
import select
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar, cast

import psycopg2
from sqlalchemy import (
    Dialect,
    Engine,
    NullPool,
    PoolProxiedConnection,
    create_engine,
    event,
    text,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, DisconnectionError

from taskqueues.blocking import off_loop
from taskqueues.db import framework
from taskqueues.db.errors import READ_ONLY, explained, sqlstate
from taskqueues.db.forks import reset_after_fork
from taskqueues.db.prepared import SHARED_SESSION, Driver, Fetched
from taskqueues.db.sql import DriverTransaction, Sql, Statement, Transaction
from taskqueues.db.url import parse_url
from taskqueues.db.wake import Waker
from taskqueues.db.watchdog import Watchdog
from taskqueues.db.watched import WatchedConnection, brief, with_deadline
from taskqueues.errors import needs_the_database
from taskqueues.settings import Settings

T = TypeVar("T")

# While this is set, it runs the work of `Database.transact`. See `joining` in `sessions.py`.
joined: ContextVar[Callable[[Callable[[Transaction], object]], object] | None] = ContextVar(
    "taskqueues_joined", default=None
)


_POOL_SIZE = 16
_CONFLICT_TRIES = 8
# The SQLSTATEs after which a transaction is retried at once: a serialization failure, a deadlock,
# and the errors that a prepared statement causes behind a connection pooler.
_CONFLICTS = ("40001", "40P01", *SHARED_SESSION)
_WATCHED = {"connection_factory": WatchedConnection}

# If this process freezes in the middle of a transaction, the timeout makes PostgreSQL end the
# session and release its locks.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {idle_ms};
"""
# Our SQL functions expect to see what others have committed while they waited for a lock. The
# database's default level may be stricter.
_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
_COMMIT, _ROLLBACK = text("COMMIT"), text("ROLLBACK")


class Database(Sql):
    """Runs statements on the pool. Outside `transact`, each statement commits by itself.

    No connection is opened until the first statement runs.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.url = settings.database_url
        self.lease_seconds = settings.lease_seconds
        self.idle_ms = int(min(max(settings.lease_seconds, 5), 3600) * 1000)
        self.waker = Waker(self)
        self.watchdog = Watchdog(settings.lease_seconds, self.new_connection)
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._encoding: str | None = None
        reset_after_fork(self)

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            with self._lock:
                self._engine = self._engine or self._make_engine()
        return self._engine

    @property
    def encoding(self) -> str:
        self._encoding = self._encoding or self.transact(lambda sql: sql.encoding)
        return self._encoding

    @off_loop
    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        def attempt() -> Fetched:
            if joined.get() or framework.current().is_in_test_transaction():
                return self.transact(lambda transaction: transaction.fetch(statement, params))
            with self._borrowed() as pooled:
                transaction = DriverTransaction(pooled)
                transaction.execute_before_next(_READ_COMMITTED)
                return transaction.fetch(statement, params)

        with explained(), brief():
            return _retrying_conflicts(attempt)

    def wake_relays(self, queues: set[str]) -> None:
        self.waker.wake(queues)

    @off_loop
    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a short transaction. `work` may be called again, as after a deadlock."""
        if through := joined.get():
            return cast(T, through(work))

        def attempt() -> T:
            if framework.current().is_in_test_transaction():
                return framework.current().transact(work)
            with self._borrowed() as pooled:
                transaction = DriverTransaction(pooled)
                transaction.execute_before_next(_BEGIN.format(idle_ms=self.idle_ms))
                try:
                    result = work(transaction)
                except BaseException:
                    with suppress(DBAPIError):
                        transaction.execute(_ROLLBACK)
                    raise
                transaction.execute(_COMMIT)
            self.wake_relays(transaction.woken)
            return result

        with explained(), brief():
            return _retrying_conflicts(attempt)

    @contextmanager
    def new_connection(self, url: str | None = None) -> Iterator[Driver]:
        """Open a connection outside the pool, in autocommit mode.

        Any `do_connect` hooks that the user has registered on `engine` apply to it too.
        """
        engine = create_engine(
            parse_url(url or self.url),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            connect_args=_WATCHED,
            use_native_hstore=False,
        )
        event.listen(engine, "do_connect", self._connect_as_ours)
        with ExitStack() as set_up:  # SQLAlchemy runs some statements of its own

            def limit_set_up(driver: Driver, _: object) -> None:
                set_up.enter_context(with_deadline(driver))

            event.listen(engine, "connect", limit_set_up, insert=True)
            opened = engine.raw_connection()
        with closing(opened) as connection:
            try:
                yield cast(Driver, connection.driver_connection)
            finally:
                connection.invalidate()  # `close` would send a rollback, which can hang

    @contextmanager
    def autocommitting(self) -> Iterator[Driver]:
        """Borrow a raw psycopg2 connection from the pool, in autocommit mode."""
        with self._borrowed() as pooled:
            try:
                yield cast(Driver, pooled.driver_connection)
            except psycopg2.Error as error:
                raise DBAPIError(None, None, error) from error

    def with_own_pool(self) -> "Database":
        """Return a copy with a separate pool. It still uses the `do_connect` hooks of `engine`."""
        copy = Database(self._settings)
        event.listen(copy.engine, "do_connect", self._connect_as_ours)
        return copy

    def forget_connections(self) -> None:
        """Close the pool's idle connections.

        This is called when one connection turns out to be dead or read-only, as after a failover,
        because the others then most likely are too.
        """
        self.engine.dispose()

    def close(self) -> None:
        self.waker.close()
        self.watchdog.close()
        if self._engine:
            self.engine.dispose()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._engine:
            self.engine.dispose(close=False)

    @contextmanager
    def _borrowed(self) -> Iterator[PoolProxiedConnection]:
        pooled = self.engine.raw_connection()
        # Set autocommit on the driver. SQLAlchemy's AUTOCOMMIT level would send a SET to restore
        # the connection afterwards. That costs a round trip, and behind a pooler the setting would
        # stay on a server connection that other clients share.
        driver = cast(Driver, pooled.driver_connection)
        try:
            driver.autocommit = True
            yield pooled
        except DBAPIError as error:
            if error.connection_invalidated or sqlstate(error) == READ_ONLY:
                self.forget_connections()
            raise
        finally:
            # A signal's exception can leave it in the middle of a transaction.
            if not (driver.closed or driver.info.transaction_status):
                with suppress(psycopg2.Error):  # unlike `autocommit = False`, this is watched
                    driver.set_isolation_level(driver.isolation_level)
            if driver.closed or driver.autocommit:
                pooled.invalidate()
            else:
                pooled.close()

    def _make_engine(self) -> Engine:
        if self._settings.gateway_url:
            raise needs_the_database("this call")
        engine = create_engine(
            parse_url(self.url),
            pool_size=_POOL_SIZE,
            # Never wait for a free connection, or busy tasks could delay a lease renewal.
            max_overflow=-1,
            pool_use_lifo=True,
            connect_args=_WATCHED,
            use_native_hstore=False,
        )
        event.listen(engine, "connect", lambda driver, _: self.watchdog.watch(driver), insert=True)
        event.listen(engine, "checkout", _drop_if_closed)
        event.listen(engine, "handle_error", self._on_error)
        return engine

    def _connect_as_ours(self, dialect: Dialect, *arguments: object) -> object:
        made = (hook(dialect, *arguments) for hook in self.engine.dialect.dispatch.do_connect)
        return next(filter(None, made), None)

    def _on_error(self, context: ExceptionContext) -> None:
        # A read-only error suggests a failover. SQLAlchemy resets the pool by itself after a
        # disconnect, but not after this error.
        if sqlstate(context.original_exception) == READ_ONLY:
            self.forget_connections()


def _retrying_conflicts(attempt: Callable[[], T]) -> T:
    for tries in range(1, _CONFLICT_TRIES):
        try:
            return attempt()
        except DBAPIError as error:
            if sqlstate(error) not in _CONFLICTS:
                raise
        time.sleep(random.uniform(0, 0.02 * tries))
    return attempt()


def _drop_if_closed(connection: Driver, _record: object, _proxy: object) -> None:
    """At checkout from the pool, discard a connection that the server has closed.

    An idle connection has nothing to read unless the server has closed it, as in a restart.
    Checking the socket for that saves the round trip of a ping.
    """
    if connection.closed or _is_readable(connection.fileno()):
        raise DisconnectionError
    if isinstance(connection, WatchedConnection):
        connection.is_set_up = True


def _is_readable(descriptor: int) -> bool:
    # Prefer `poll`, because on Unix `select` rejects descriptors above 1023. Windows and eventlet
    # have no `poll`.
    if not hasattr(select, "poll"):
        return bool(select.select([descriptor], [], [], 0)[0])
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))
