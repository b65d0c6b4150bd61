"""An open transaction in which user code writes, but which only the library may commit.

`fenced.py` decides when to commit. `HeldOnEngine` is the implementation for SQLAlchemy, and
`contrib/django/transactions.py` has the one for Django.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, event, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.db.sql import DriverTransaction, Transaction
from taskqueues.errors import TaskQueuesError

CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE"
_CHECK_DEFERRED = text(CHECK_DEFERRED)
SAVEPOINT = text("SAVEPOINT taskqueues_step")
BACK_TO_SAVEPOINT = text("ROLLBACK TO SAVEPOINT taskqueues_step")

_ENDING_WORD = r"\b(?:COMMIT|END|ABORT|ROLLBACK(?!(?:\s+\w+)?\s+TO\b))\b"
_HAS_ENDING_WORD = re.compile(_ENDING_WORD, re.IGNORECASE)
_ENDS_TRANSACTION = re.compile(rf"(?:\A|;)\s*{_ENDING_WORD}", re.IGNORECASE)
_COMMENT_OR_QUOTED = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\bE'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1"""
    r"|\bBEGIN\s+ATOMIC\b.*?;\s*END\b",  # the body of an SQL function
    re.DOTALL | re.IGNORECASE,
)


class HeldTransaction(ABC):
    transaction: Transaction
    # The underlying psycopg2 or psycopg 3 connection.
    driver: Any

    @property
    @abstractmethod
    def session(self) -> Session: ...

    @property
    @abstractmethod
    def is_broken(self) -> bool: ...

    @property
    def is_rolled_back(self) -> bool:
        """True if the user's code has rolled the whole transaction back."""
        return False

    def check_rollback(self) -> None:  # noqa: B027 - most are never rolled back
        """Raise if it was not the session that rolled it back, so that the task may not know."""

    @abstractmethod
    def flush(self) -> None:
        """Send the ORM's pending changes to PostgreSQL."""

    @abstractmethod
    def savepoint(self) -> Callable[[], None]:
        """Return a function that rolls back the writes made after this call."""

    @abstractmethod
    def check_deferred(self) -> None: ...

    @abstractmethod
    def commit(self) -> list[Callable[[], object]]:
        """Commit, and return the user's on-commit callbacks, which the caller must run."""

    @abstractmethod
    def close(self) -> None:
        """Roll back whatever is not committed."""

    def check_can_commit(self) -> None:  # noqa: B027 - most can always commit
        """Raise if committing now would break the user's code, as inside Django's `atomic`."""


class LastingSession(Session):
    """A session that stays usable across checkpoints.

    Saving a checkpoint commits and returns the connection to the pool. On its next use, the session
    calls `reopen` to get a new one.

    The session's own `commit()` commits nothing yet. It only marks the point to which a later
    `rollback()` goes back. That takes a savepoint, which costs two round trips. So until the first
    `commit()` there is none, and a rollback ends the whole transaction, which is then begun again.
    """

    def __init__(self, reopen: Callable[[], object], before_use: Callable[[], None]) -> None:
        super().__init__(join_transaction_mode="rollback_only")
        self.reopen: Callable[[], object] | None = reopen
        self.rollbacks = 0
        self.before_use = before_use

    def add(self, *args: Any, **options: Any) -> None:
        self.before_use()
        super().add(*args, **options)

    def delete(self, instance: object) -> None:
        self.before_use()
        super().delete(instance)

    def commit(self) -> None:
        self.before_use()
        super().commit()

    def rollback(self) -> None:
        self.before_use()
        super().rollback()

    def get_bind(self, *args: Any, **options: Any) -> Engine | Connection:
        self.before_use()
        is_open = isinstance(self.bind, Connection) and self.bind.in_transaction()
        if not is_open and self.reopen:
            self.reopen()
        return super().get_bind(*args, **options)

    def connection(self, *args: Any, **options: Any) -> Connection:
        """Give it with a savepoint, so that a Session built on it rolls back only its own part."""
        connection = super().connection(*args, **options)
        if not connection.in_nested_transaction():
            connection.begin_nested()
        return connection

    def close(self) -> None:
        self._discard_writes()
        super().close()

    def reset(self) -> None:
        self._discard_writes()
        super().reset()

    def _discard_writes(self) -> None:
        """Without a savepoint, SQLAlchemy would keep them. Loaded objects must stay readable."""
        if self.join_transaction_mode == "rollback_only" and (begun := self.get_transaction()):
            self.expunge_all()
            begun.rollback()


@event.listens_for(LastingSession, "after_commit")
def _use_savepoints(session: Session) -> None:
    if not session.in_nested_transaction():
        session.join_transaction_mode = "create_savepoint"


@event.listens_for(LastingSession, "after_rollback")
def _count_rollback(session: LastingSession) -> None:
    session.rollbacks += 1


class HeldOnEngine(HeldTransaction):
    def __init__(self, connection: Connection, session: LastingSession) -> None:
        self._connection = connection
        self.transaction = DriverTransaction(connection.connection, prepares=False)
        self.driver = connection.connection.driver_connection
        self._session, session.bind = session, connection
        session.join_transaction_mode, session.rollbacks = "rollback_only", 0
        connection.begin()
        event.listen(connection, "commit", _refuse_commit)
        event.listen(connection, "before_cursor_execute", _refuse_end_as_text)

    @property
    def session(self) -> Session:
        return self._session

    @property
    def is_broken(self) -> bool:
        return self._connection.invalidated or bool(self.driver.closed)

    @property
    def is_rolled_back(self) -> bool:
        return not (self.is_broken or self._connection.in_transaction())

    def check_rollback(self) -> None:
        if not self._session.rollbacks:
            raise TaskQueuesError(
                "this session's writes were lost, since its connection was rolled back; call the "
                "session's own rollback(), and build another Session only on its connection()"
            )

    def flush(self) -> None:
        self._session.commit()

    def savepoint(self) -> Callable[[], None]:
        self.flush()
        self._connection.execute(SAVEPOINT)

        def undo() -> None:
            self._session.rollback()
            self._connection.execute(BACK_TO_SAVEPOINT)

        return undo

    def check_deferred(self) -> None:
        self.transaction.execute(_CHECK_DEFERRED)

    def commit(self) -> list[Callable[[], object]]:
        event.remove(self._connection, "commit", _refuse_commit)
        self._connection.commit()
        return []

    def close(self) -> None:
        if self.driver.closed and not self._connection.closed:
            self._connection.invalidate()
        # After a whole rollback the session may be about to begin anew, and must not be disturbed.
        session = [] if self.is_rolled_back else [self._session.rollback]
        for undo in (*session, self._connection.close):
            # If the connection is dead, PostgreSQL has rolled the transaction back already.
            with suppress(SQLAlchemyError):
                undo()
        self._session.bind = None


def _refuse_commit(connection: Connection) -> None:
    # Roll back first. SQLAlchemy assumes that a failed commit has ended the transaction, and would
    # return the connection to the pool with the transaction still open.
    connection.connection.rollback()
    raise TaskQueuesError(
        "this session's connection commits together with the job or the cursor; "
        "use app.engine for work that must commit sooner"
    )


def _refuse_end_as_text(
    _connection: Connection, _cursor: object, statement: str, *_: object
) -> None:
    if _HAS_ENDING_WORD.search(statement) and _ENDS_TRANSACTION.search(
        _COMMENT_OR_QUOTED.sub(" ", statement)
    ):
        raise TaskQueuesError(
            "this session commits together with the job or the cursor, so its SQL cannot end the "
            "transaction; use the session's commit() or rollback(), or app.engine"
        )
