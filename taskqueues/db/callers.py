"""Running the library's statements in a transaction that belongs to the application.

The application can pass a SQLAlchemy session or connection, or a raw connection of psycopg2,
psycopg 3 or asyncpg. Each kind has an adapter here.

The store's code is written once, and is synchronous. For an asynchronous connection it runs in a
greenlet that yields to the event loop at each statement, as in SQLAlchemy's own `run_sync`.
"""

import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import psycopg2
from psycopg2.extras import register_default_jsonb
from sqlalchemy import Connection, TextClause, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.util import await_only

from taskqueues.db.errors import Remedy, refusal_for, remedy_for
from taskqueues.db.prepared import Fetched, fetched, for_driver
from taskqueues.db.sql import EngineTransaction, Statement, Transaction, as_text
from taskqueues.db.wake import Waker
from taskqueues.errors import TaskQueuesError

T = TypeVar("T")

_BEGIN, _COMMIT, _ROLLBACK = map(text, ("BEGIN", "COMMIT", "ROLLBACK"))
_ENCODING = text("SELECT current_setting('server_encoding')")
_FOUND_BUSY = "_taskqueues_found_busy"


class CallersTransaction(Transaction):
    """An application's transaction. Statements raise SQLAlchemy's `DBAPIError` on every driver."""

    def run(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` atomically. Raise advice, or else the error of the application's driver."""
        try:
            return self._atomically(work)
        except DBAPIError as error:
            raised = refusal_for(error) or self.as_callers(error)
            if remedy_for(error) is Remedy.TRY_AGAIN:
                setattr(raised, _FOUND_BUSY, True)
            raise raised from error.orig

    def _atomically(self, work: Callable[[Transaction], T]) -> T:
        """Add BEGIN and COMMIT if the connection autocommits."""
        if _is_in_pipeline(self._driver):
            raise TaskQueuesError(
                "the connection is in psycopg's pipeline mode, which holds back PostgreSQL's "
                "answers; make this call before or after the `with connection.pipeline()` block"
            )
        if not self._autocommits():
            return work(self)
        self.execute(_BEGIN)
        try:
            result = work(self)
        except BaseException:
            with suppress(SQLAlchemyError):
                self.execute(_ROLLBACK)
            raise
        self.execute(_COMMIT)
        return result

    def wake_after_commit(self, waker: Waker, xid: str) -> None:
        waker.wake(self.woken, xid)

    def as_callers(self, error: DBAPIError) -> BaseException:
        """Return the error as the application's own driver would raise it.

        The application's error handling, such as retrying after a deadlock, then recognises it.
        """
        return error.orig or error

    @property
    def encoding(self) -> str:
        return self.value(str, _ENCODING) or ""

    @property
    @abstractmethod
    def _driver(self) -> Any:
        """The driver's own connection."""

    @abstractmethod
    def _autocommits(self) -> bool: ...


class _OnSQLAlchemy(EngineTransaction, CallersTransaction):
    def __init__(self, session: Session | scoped_session[Session] | Connection) -> None:
        super().__init__(session if isinstance(session, Connection) else session.connection())
        if (kind := self._connection.dialect.name) != "postgresql":
            raise TaskQueuesError(f"the session is on {kind}; give one on the app's database")

    def wake_after_commit(self, waker: Waker, xid: str) -> None:
        # In autocommit mode the work has been committed already, and SQLAlchemy may never fire its
        # commit event.
        if self._autocommits():
            waker.wake(self.woken, xid)
        else:
            waker.wake_after_commit(self._connection, xid, self.woken)

    def as_callers(self, error: DBAPIError) -> BaseException:
        return error

    @property
    def _driver(self) -> Any:
        return self._connection.connection.driver_connection

    def _autocommits(self) -> bool:
        # SQLAlchemy's own `in_transaction()` is true under AUTOCOMMIT too, so ask the driver.
        autocommit = getattr(self._connection.connection.dbapi_connection, "autocommit", False)
        return autocommit and not _is_in_transaction(self._driver)


class OnPsycopg(CallersTransaction):
    """A transaction on psycopg2, or on a synchronous or asynchronous connection of psycopg 3.

    It uses its own kind of cursor, so that it is not affected by the application's cursor factory
    or by the type loaders that Django installs.
    """

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = connection

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        clause, params = as_text(statement, params)
        sql = for_driver(clause)
        is_psycopg2 = isinstance(self._connection, psycopg2.extensions.connection)
        errors = psycopg2.Error if is_psycopg2 else sys.modules["psycopg"].Error
        try:
            if is_psycopg2:
                return self._fetch_psycopg2(sql, params)
            return self._fetch_psycopg3(sql, params)
        except errors as error:
            broken = bool(self._connection.closed)
            raise DBAPIError(None, None, error, connection_invalidated=broken) from error

    def _fetch_psycopg2(self, sql: str, params: Mapping[str, object]) -> Fetched:
        with self._connection.cursor(cursor_factory=psycopg2.extensions.cursor) as cursor:
            register_default_jsonb(cursor)
            cursor.execute(sql, params)
            return fetched(cursor, cursor.fetchall)

    def _fetch_psycopg3(self, sql: str, params: Mapping[str, object]) -> Fetched:
        import psycopg
        from psycopg.types import datetime, json

        # Use a cursor that binds parameters on the client. With server-side binding, one call
        # cannot contain several statements.
        is_async = isinstance(self._connection, psycopg.AsyncConnection)
        kind: Any = psycopg.AsyncClientCursor if is_async else psycopg.ClientCursor
        done: Callable[[Any], Any] = await_only if is_async else lambda value: value
        cursor = kind(self._connection, row_factory=psycopg.rows.tuple_row)
        cursor.adapters.register_loader("jsonb", json.JsonbLoader)
        cursor.adapters.register_loader("timestamptz", datetime.TimestamptzLoader)
        try:
            done(cursor.execute(sql, params))
            while cursor.nextset():
                continue
            return fetched(cursor, lambda: done(cursor.fetchall()))
        finally:
            done(cursor.close())

    @property
    def _driver(self) -> Any:
        return self._connection

    def _autocommits(self) -> bool:
        return self._connection.autocommit and not _is_in_transaction(self._connection)


class _OnAsyncpg(CallersTransaction):
    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = connection

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        clause, params = as_text(statement, params)
        compiled = _compiled(clause, "numeric_dollar")
        values = [params[name] for name in compiled.positiontup or ()]
        try:
            rows = await_only(self._connection.fetch(compiled.string, *values))
        except sys.modules["asyncpg"].PostgresError as error:
            raise DBAPIError(None, None, error) from error
        return Fetched(tuple(rows[0].keys()), rows) if rows else Fetched()

    @property
    def _driver(self) -> Any:
        return self._connection

    def _autocommits(self) -> bool:
        return not _is_in_transaction(self._connection)


def synchronous(connection: object) -> CallersTransaction | None:
    """Wrap a synchronous session or connection. Return None for any other object."""
    if isinstance(connection, Session | scoped_session | Connection):
        return _OnSQLAlchemy(connection)
    if _is(connection, "psycopg2.extensions", "connection") or _is(connection, "psycopg"):
        return OnPsycopg(connection)
    return None


def asynchronous(connection: object) -> CallersTransaction | None:
    """Wrap a connection of asyncpg or an asynchronous one of psycopg 3, or else return None.

    The result can only be used inside SQLAlchemy's `greenlet_spawn`.
    """
    if _is(connection, "asyncpg"):
        return _OnAsyncpg(connection)
    return OnPsycopg(connection) if _is(connection, "psycopg", "AsyncConnection") else None


def found_database_busy(error: BaseException) -> bool:
    """Say whether it is a timeout or a deadlock in a statement of ours, and not of the caller's."""
    return hasattr(error, _FOUND_BUSY)


def _is_in_transaction(driver: Any) -> bool:
    if hasattr(driver, "is_in_transaction"):  # asyncpg
        return bool(driver.is_in_transaction())
    return hasattr(driver, "info") and bool(driver.info.transaction_status)


def _is_in_pipeline(driver: Any) -> bool:
    return hasattr(driver, "pgconn") and bool(driver.pgconn.pipeline_status)


def _is(value: object, module: str, name: str = "Connection") -> bool:
    """Do an `isinstance` check without importing the driver, which may not be installed."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@lru_cache(maxsize=256)
def _compiled(clause: TextClause, style: str) -> SQLCompiler:
    dialect = postgresql.base.PGDialect(paramstyle=style)  # type: ignore[no-untyped-call]
    return clause.compile(dialect=dialect)
