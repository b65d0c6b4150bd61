"""A transaction that user code writes in, and that only the library may commit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, event, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.db.sql import EngineTransaction, Transaction
from taskqueues.errors import TaskQueuesError

CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE"


class Held(ABC):
    transaction: Transaction
    # The connection of psycopg2 or psycopg 3.
    driver: Any

    @property
    @abstractmethod
    def session(self) -> Session: ...

    @property
    @abstractmethod
    def is_broken(self) -> bool: ...

    @abstractmethod
    def flush(self) -> None:
        """Send what the user has written and is still only in memory."""

    @abstractmethod
    def check_deferred(self) -> None: ...

    @abstractmethod
    def commit(self) -> list[Callable[[], object]]:
        """Return what the user wants called now."""

    @abstractmethod
    def close(self) -> None:
        """Roll back whatever is not committed."""


class HeldOnEngine(Held):
    """Its session's own `commit()` only releases a savepoint."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.transaction = EngineTransaction(connection)
        self.driver = connection.connection.driver_connection
        self._session = Session(connection, join_transaction_mode="create_savepoint")
        event.listen(connection, "commit", _refuse_commit)

    @property
    def session(self) -> Session:
        return self._session

    @property
    def is_broken(self) -> bool:
        return self._connection.invalidated

    def flush(self) -> None:
        self._session.commit()

    def check_deferred(self) -> None:
        self._connection.execute(text(CHECK_DEFERRED))

    def commit(self) -> list[Callable[[], object]]:
        event.remove(self._connection, "commit", _refuse_commit)
        self._connection.commit()
        return []

    def close(self) -> None:
        for part in (self._session, self._connection):
            with suppress(SQLAlchemyError):  # a dead one has rolled back by itself
                part.close()


def _refuse_commit(connection: Connection) -> None:
    # SQLAlchemy takes a failed commit for the transaction's end, and would pool it still open.
    connection.connection.rollback()
    raise TaskQueuesError(
        "this session's connection commits together with the job or the cursor; "
        "use app.engine for work that must commit sooner"
    )
