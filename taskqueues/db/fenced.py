"""`self.session` and `run.session`: a transaction that commits only through its fence."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, event, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.marks import Mark, Marked, mark_transaction
from taskqueues.db.sql import Transaction
from taskqueues.db.watchdog import brief
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError

_CHECK_DEFERRED = text("SET CONSTRAINTS ALL IMMEDIATE")
# The fence locks the job's row, which a process frozen from here on must not keep. And a time-out
# in the fence would throw the whole transaction away, where waiting loses nothing.
_BEFORE_FENCE = text("""
    SET CONSTRAINTS ALL IMMEDIATE;
    SET LOCAL idle_in_transaction_session_timeout = :idle_ms;
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0
""")
# A restart, a failover or the loss of a proxy ends the worker's older connections too.
_OLDER_ONE_LIVES = text("""
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
        AND backend_start < :began AND pid <> :pid LIMIT 1
""")


class _Open(NamedTuple):
    connection: Connection
    driver: object
    session: Session
    marked: Marked


class FencedSession:
    """Opens on first use. The task's own `commit()` only releases a savepoint."""

    def __init__(self, db: Database, token: str | None, mark: Mark) -> None:
        self._db = db
        self._mark = mark
        self._token = token
        self._open: _Open | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def is_broken(self) -> bool:
        return self._open is not None and self._open.connection.invalidated

    def broke_alone(self) -> bool:
        """Say whether its connection has broken while PostgreSQL, and the way there, were well."""
        if not self._open or not self.is_broken or getattr(self._open.driver, "went_silent", False):
            return False
        try:
            return bool(self._db.execute(_OLDER_ONE_LIVES, **self._open.marked._asdict()))
        except DatabaseUnavailable:
            return False

    def get(self) -> Session:
        self._open = self._open or self._begin()
        return self._open.session

    def prepare(self) -> None:
        """Raise now what the commit would, while Celery can still treat it as the task's error."""
        if self._open:
            self._open.session.commit()
            self._open.connection.execute(_CHECK_DEFERRED)

    def commit_if(self, fence: Callable[[Transaction], bool]) -> bool:
        """An error of the user's own writes is raised as it is."""
        assert self._open
        connection, transaction = self._open.connection, Transaction(self._open.connection)
        self._open.session.commit()
        transaction.execute(_BEFORE_FENCE, idle_ms=self._db.idle_ms)
        with explained(), brief():
            if not fence(transaction):
                return False
            event.remove(connection, "commit", _refuse_commit)
            connection.commit()
        self._db.wake_relays(transaction.woken)
        return True

    def close(self) -> None:
        """Roll back whatever is not committed."""
        if opened := self._open:
            self._open = None
            for part in (opened.session, opened.connection):
                with suppress(SQLAlchemyError), brief():  # a dead one has rolled back by itself
                    part.close()

    def _begin(self) -> _Open:
        with explained(), brief():
            connection = self._db.engine.connect()
            try:
                marked = mark_transaction(Transaction(connection), self._mark, self._token)
                if marked.read_only:
                    self._db.forget_connections()
                    raise DatabaseUnavailable("PostgreSQL is unavailable (it is read-only)")
            except BaseException:
                connection.close()
                raise
        event.listen(connection, "commit", _refuse_commit)
        session = Session(connection, join_transaction_mode="create_savepoint")
        return _Open(connection, connection.connection.driver_connection, session, marked)


def _refuse_commit(connection: Connection) -> None:
    # SQLAlchemy takes a failed commit for the transaction's end, and would pool it still open.
    connection.connection.rollback()
    raise TaskQueuesError(
        "this session's connection commits together with the job or the cursor; "
        "use app.engine for work that must commit sooner"
    )
