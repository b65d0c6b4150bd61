"""Running statements, and reading their rows as typed values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from sqlalchemy import Connection, TextClause

from taskqueues.db.prepared import Driver, Fetched, Prepared
from taskqueues.model.text import shortened

K = TypeVar("K")
R = TypeVar("R")

Statement = TextClause | Prepared

# Put before a statement on a queue table. Such a table fills and empties faster than it is
# analysed, so the planner's estimates are wrong; only a plain index scan stays cheap regardless.
NO_BITMAPS = "SET LOCAL enable_bitmapscan = off;"
BY_INDEX = f"SET LOCAL enable_seqscan = off; SET LOCAL jit = off; {NO_BITMAPS}"
# Put before a join on a key: one probe of the index for each row, never a walk along all of it.
BY_PROBES = f"{BY_INDEX} SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off;"


class Sql(ABC):
    """Somewhere to run statements: a `Transaction`, or a `Database`, where each commits alone."""

    @abstractmethod
    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched: ...

    @abstractmethod
    def wake_relays(self, queues: set[str]) -> None:
        """Tell relays that these queues have work, once what has been written is committed."""

    @property
    @abstractmethod
    def encoding(self) -> str:
        """The database's encoding, by PostgreSQL's name for it."""

    def storable(self, text: str | None) -> str | None:
        """Fit an error or a reason for a `text` column: cut it, and escape what it cannot hold."""
        if not text:
            return text
        codec = "utf-8" if text.isascii() or self.encoding == "UTF8" else "ascii"
        return shortened(text).encode(codec, "backslashreplace").decode().replace("\0", "\\x00")

    def execute(self, statement: Statement, /, **params: object) -> int:
        """Return how many rows the statement returned."""
        return len(self.fetch(statement, params).rows)

    def rows(self, kind: Callable[..., R], statement: Statement, /, **params: object) -> list[R]:
        """Make a `kind` of each row, whose columns have the names of its fields."""
        names, rows = self.fetch(statement, params)
        if getattr(kind, "_fields", ())[: len(names)] == names:
            return [kind(*row) for row in rows]
        return [kind(**dict(zip(names, row, strict=True))) for row in rows]

    def row(self, kind: Callable[..., R], statement: Statement, /, **params: object) -> R | None:
        return next(iter(self.rows(kind, statement, **params)), None)

    def values(self, _kind: type[R], statement: Statement, /, **params: object) -> list[R]:
        """Return the first column."""
        return [row[0] for row in self.fetch(statement, params).rows]

    def value(self, kind: type[R], statement: Statement, /, **params: object) -> R | None:
        return next(iter(self.values(kind, statement, **params)), None)

    def mapping(
        self, _kind: type[dict[K, R]], statement: Statement, /, **params: object
    ) -> dict[K, R]:
        """Map the first column to the second."""
        return {row[0]: row[1] for row in self.fetch(statement, params).rows}


class Transaction(Sql):
    """An open transaction. Whoever commits it then wakes the relays for `woken`."""

    def __init__(self) -> None:
        self.woken: set[str] = set()

    def wake_relays(self, queues: set[str]) -> None:
        self.woken |= queues


class EngineTransaction(Transaction):
    """One on a connection of SQLAlchemy's."""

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


def as_text(
    statement: Statement, params: Mapping[str, object]
) -> tuple[TextClause, Mapping[str, object]]:
    if isinstance(statement, Prepared):
        return statement.whole, statement.with_literals(params)
    return statement, params
