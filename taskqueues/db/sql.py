"""Running statements, and reading their rows as typed values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import psycopg2
from sqlalchemy import Connection, PoolProxiedConnection, TextClause, text
from sqlalchemy.dialects.postgresql.psycopg2 import PGDialect_psycopg2
from sqlalchemy.exc import DBAPIError

from taskqueues.db.prepared import (
    SHARED_SESSION,
    Driver,
    Fetched,
    Prepared,
    fetched,
    for_driver,
    stop_preparing,
)
from taskqueues.model.text import shortened

K = TypeVar("K")
R = TypeVar("R")

Statement = TextClause | Prepared

_DIALECT: Any = PGDialect_psycopg2(dbapi=psycopg2)  # type: ignore[no-untyped-call]

# Prefixes for statements on a table that is used as a queue. Such a table fills and empties faster
# than PostgreSQL analyses it, so the planner's estimates are wrong. These settings force a plain
# index scan, which stays cheap whatever the table's size.
NO_BITMAPS = "SET LOCAL enable_bitmapscan = off;"
BY_INDEX = f"SET LOCAL enable_seqscan = off; SET LOCAL jit = off; {NO_BITMAPS}"
# A prefix for a join on a key. It forces a nested loop with one index lookup for each row, where
# the planner might otherwise read the whole index.
BY_PROBES = f"{BY_INDEX} SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off;"


class Sql(ABC):
    """Something that runs statements: a `Transaction`, or a `Database`, which autocommits each."""

    @abstractmethod
    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched: ...

    @abstractmethod
    def wake_relays(self, queues: set[str]) -> None:
        """Notify the relays that these queues have work, once the current writes have committed."""

    @property
    @abstractmethod
    def encoding(self) -> str:
        """The database's encoding as PostgreSQL names it, such as "UTF8"."""

    def storable(self, text: str | None) -> str | None:
        """Make an error message fit a `text` column.

        This truncates it, and escapes NUL and any characters that the database's encoding may lack.
        """
        if not text:
            return text
        codec = "utf-8" if text.isascii() or self.encoding == "UTF8" else "ascii"
        return shortened(text).encode(codec, "backslashreplace").decode().replace("\0", "\\x00")

    def execute(self, statement: Statement, /, **params: object) -> int:
        """Run the statement and return the number of result rows, not of changed rows."""
        return len(self.fetch(statement, params).rows)

    def rows(self, kind: Callable[..., R], statement: Statement, /, **params: object) -> list[R]:
        """Call `kind` on each row. The columns must be named like its fields or parameters."""
        names, rows = self.fetch(statement, params)
        if getattr(kind, "_fields", ())[: len(names)] == names:
            return [kind(*row) for row in rows]
        return [kind(**dict(zip(names, row, strict=True))) for row in rows]

    def row(self, kind: Callable[..., R], statement: Statement, /, **params: object) -> R | None:
        return next(iter(self.rows(kind, statement, **params)), None)

    def values(self, _kind: type[R], statement: Statement, /, **params: object) -> list[R]:
        """Return the first column of each row. `_kind` only tells the type checker its type."""
        return [row[0] for row in self.fetch(statement, params).rows]

    def value(self, kind: type[R], statement: Statement, /, **params: object) -> R | None:
        return next(iter(self.values(kind, statement, **params)), None)

    def mapping(
        self, _kind: type[dict[K, R]], statement: Statement, /, **params: object
    ) -> dict[K, R]:
        """Return a dict from each row's first column to its second."""
        return {row[0]: row[1] for row in self.fetch(statement, params).rows}


class Transaction(Sql):
    """An open transaction.

    `wake_relays` only collects queue names in `woken`. The code that commits the transaction must
    then notify the relays.
    """

    def __init__(self) -> None:
        self.woken: set[str] = set()

    def wake_relays(self, queues: set[str]) -> None:
        self.woken |= queues

    def execute_before_next(self, sql: str) -> None:
        """Run these commands no later than the next statement, and if possible together with it."""
        self.execute(text(sql))


class EngineTransaction(Transaction):
    """A transaction on a SQLAlchemy connection."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    @property
    def encoding(self) -> str:
        driver = cast(Driver, self._connection.connection.driver_connection)
        return driver.get_parameter_status("server_encoding") or ""

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        result = self._connection.execute(*as_text(statement, params))
        return Fetched(tuple(result.keys()), result.all()) if result.returns_rows else Fetched()


class DriverTransaction(Transaction):
    """Runs the library's statements directly on a psycopg2 connection of its own pool.

    That is faster than going through SQLAlchemy, and keeps those statements out of the listeners
    that an application or its tracing library has set on every engine.
    """

    def __init__(self, pooled: PoolProxiedConnection, *, prepares: bool = True) -> None:
        """Pass `prepares=False` if the transaction could not be repeated after a pooler's error."""
        super().__init__()
        self._pooled = pooled
        self._prepares = prepares
        self._driver = cast(Driver, pooled.driver_connection)
        self._prefix = ""

    def execute_before_next(self, sql: str) -> None:
        self._prefix += sql

    @property
    def encoding(self) -> str:
        return self._driver.get_parameter_status("server_encoding") or ""

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        clause, params = as_text(statement, params)
        try:
            is_prepared = self._prepares and isinstance(statement, Prepared)
            sql = cast(Prepared, statement).on(self._pooled) if is_prepared else for_driver(clause)
            sql, self._prefix = self._prefix + sql, ""
            with self._driver.cursor() as cursor:
                cursor.execute(sql, params)
                return fetched(cursor, cursor.fetchall)
        except psycopg2.Error as error:
            if error.pgcode in SHARED_SESSION:
                stop_preparing(self._pooled)
            # If a write has failed, psycopg2 may not know yet that the connection is gone.
            if broken := _DIALECT.is_disconnect(error, self._driver, None):
                self._driver.close()
            raise DBAPIError.instance(
                None, None, error, psycopg2.Error, connection_invalidated=broken
            ) from error


def as_text(
    statement: Statement, params: Mapping[str, object]
) -> tuple[TextClause, Mapping[str, object]]:
    if isinstance(statement, Prepared):
        return statement.whole, statement.with_literals(params)
    return statement, params
