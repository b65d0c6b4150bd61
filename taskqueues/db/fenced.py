"""`self.session` and `run.session`: a transaction that commits only through its fence."""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection, event, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.db.engine import Database, explained, outlasting_outage
from taskqueues.db.marks import Mark, mark_transaction
from taskqueues.db.sql import Transaction
from taskqueues.errors import TaskQueuesError

_CHECK_DEFERRED = text("SET CONSTRAINTS ALL IMMEDIATE")
_BOUND_IDLING = text("SET LOCAL idle_in_transaction_session_timeout = :idle_ms")


class FencedSession:
    """Opens on first use. The task's own `commit()` only releases a savepoint."""

    def __init__(self, db: Database, token: str | None, mark: Mark) -> None:
        self._db = db
        self._mark = mark
        self._token = token
        self._open: tuple[Connection, Session] | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def is_broken(self) -> bool:
        return self._open is not None and self._open[0].invalidated

    def get(self) -> Session:
        if self._open is None:
            # A job that has run for hours is not thrown away because it is done during an outage.
            connection = outlasting_outage(self._begin) if self._token else self._begin()
            self._open = connection, Session(connection, join_transaction_mode="create_savepoint")
        return self._open[1]

    def prepare(self) -> None:
        """Raise now what the commit would, while Celery can still treat it as the task's error."""
        if self._open:
            connection, session = self._open
            session.commit()
            connection.execute(_CHECK_DEFERRED)

    def commit_if(self, fence: Callable[[Transaction], bool]) -> bool:
        assert self._open
        connection, session = self._open
        transaction = Transaction(connection)
        with explained():
            session.commit()
            # The fence locks the job's row, which a process frozen from here on must not keep.
            connection.execute(_BOUND_IDLING, {"idle_ms": self._db.idle_ms})
            if not fence(transaction):
                return False
            event.remove(connection, "commit", _refuse_commit)
            connection.commit()
        self._db.wake_relays(transaction.woken)
        return True

    def close(self) -> None:
        """Roll back whatever is not committed."""
        if self._open:
            (connection, session), self._open = self._open, None
            with suppress(SQLAlchemyError):  # a dead connection has rolled back by itself
                session.close()
            with suppress(SQLAlchemyError):
                connection.close()

    def _begin(self) -> Connection:
        with explained():
            connection = self._db.engine.connect()
            try:
                mark_transaction(Transaction(connection), self._mark, self._token)
            except BaseException:
                connection.close()
                raise
        event.listen(connection, "commit", _refuse_commit)
        return connection


def _refuse_commit(connection: Connection) -> None:
    # SQLAlchemy takes a failed commit for the transaction's end, and would pool it still open.
    connection.connection.rollback()
    raise TaskQueuesError(
        "this session's connection commits together with the job or the cursor; "
        "use app.engine for work that must commit sooner"
    )
