"""`self.session` and `run.session`: a transaction that commits only through its fence."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.db import framework
from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.forks import reset_after_fork
from taskqueues.db.held import HeldOnEngine, HeldTransaction, LastingSession
from taskqueues.db.marks import Mark, Marked, mark_transaction
from taskqueues.db.roles import AS_LOGIN
from taskqueues.db.sql import Transaction
from taskqueues.db.watchdog import brief
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError

T = TypeVar("T")

# The fence locks the job's row, which a process frozen from here on must not keep. And a time-out
# in the fence would throw the whole transaction away, where waiting loses nothing.
_BEFORE_FENCE = text("""
    SET CONSTRAINTS ALL IMMEDIATE;
    SET LOCAL idle_in_transaction_session_timeout = :idle_ms;
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0
""")
# A restart, a failover or the loss of a proxy ends the worker's older connections too.
_OLDER_ONE_LIVES = text(f"""{AS_LOGIN}
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
        AND backend_start < :began AND pid <> :pid LIMIT 1
""")


class _Open(NamedTuple):
    held: HeldTransaction
    marked: Marked


class FencedSession:
    """Opens on first use."""

    def __init__(self, db: Database, token: str | None, mark: Mark) -> None:
        self._db = db
        self._mark = mark
        self._token = token
        self._open: _Open | None = None
        self._session: LastingSession | None = None
        self._pid = os.getpid()
        # Once it has committed: what the user has asked the framework to call then.
        self.on_commit: list[Callable[[], object]] = []

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def is_broken(self) -> bool:
        return self._open is not None and self._open.held.is_broken

    def broke_alone(self) -> bool:
        """Say whether its connection has broken while PostgreSQL, and the way there, were well."""
        if not (self._open and self.is_broken):
            return False
        if getattr(self._open.held.driver, "went_silent", False):
            return False
        try:
            return bool(self._db.execute(_OLDER_ONE_LIVES, **self._open.marked._asdict()))
        except DatabaseUnavailable:
            return False

    def after_fork(self) -> None:
        """Cut the child off from the connection, or it could roll its parent's writes back."""
        if self._open and not self.is_broken:
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), self._open.held.driver.fileno(), inheritable=False)

    def open(self, *, on_framework: bool = False) -> HeldTransaction:
        if os.getpid() != self._pid:
            raise TaskQueuesError(
                "a forked process cannot use its parent's session; open one on app.engine"
            )
        on_framework = on_framework or framework.current().is_in_test_transaction()
        self._open = self._open or self._begin(on_framework)
        return self._open.held

    def get(self) -> Session:
        return self.open().session

    def gather(self) -> None:
        """Open the transaction if the session has changes that are still only in memory."""
        if (session := self._session) and (session.new or session.dirty or session.deleted):
            self.open()

    def savepoint(self) -> Callable[[], None]:
        """Return a function that undoes whatever is written from now on and not committed."""
        self.gather()
        marked = self._open
        back_to_mark = marked.held.savepoint() if marked else None

        def undo() -> None:
            if self.is_broken:  # leave it open, so that the job's end can tell why
                return
            if back_to_mark and self._open is marked:
                back_to_mark()
            elif self._open:
                self._begin_anew()
            elif self._session:
                self._session.rollback()

        return undo

    def prepare(self) -> None:
        """Raise now what the commit would, while Celery can still treat it as the task's error."""
        self.gather()
        if self._open:
            self._open.held.flush()
            self._open.held.check_deferred()

    def commit_if(self, fence: Callable[[Transaction], T]) -> T:
        """Commit if the fence's answer is true, and return that answer.

        An error of the user's own writes is raised as it is.
        """
        assert self._open
        held = self._open.held
        held.flush()
        held.transaction.execute(_BEFORE_FENCE, idle_ms=self._db.idle_ms)
        with explained(), brief():
            if not (answer := fence(held.transaction)):
                return answer
            self.on_commit = held.commit()
        self._db.wake_relays(held.transaction.woken)
        return answer

    def commit_and_go_on(self, fence: Callable[[Transaction], T]) -> T:
        """Like `commit_if`, but what the user writes next goes into a new transaction."""
        assert self._open
        self._open.held.check_can_commit()
        try:
            return self.commit_if(fence)
        finally:
            if not self.is_broken:  # else leave it open, so that the job's end can tell why
                self._begin_anew()

    def close(self) -> None:
        """Roll back whatever is not committed."""
        if session := self._session:
            self._session = session.reopen = None
            with brief(), suppress(SQLAlchemyError):
                session.close()
        self._end()

    def _begin_anew(self) -> None:
        on_framework = self._open and not isinstance(self._open.held, HeldOnEngine)
        self._end()
        if on_framework:  # its writes do not come through here, so it cannot wait for them
            self.open(on_framework=True)

    def _end(self) -> None:
        if opened := self._open:
            self._open = None
            with brief():
                opened.held.close()

    def _hold_on_engine(self) -> HeldTransaction:
        self._session = self._session or LastingSession(self.open)
        return HeldOnEngine(self._db.engine.connect(), self._session)

    def _begin(self, on_framework: bool) -> _Open:
        with explained(), brief():
            db = self._db
            held = framework.current().hold(db) if on_framework else self._hold_on_engine()
            try:
                marked = mark_transaction(held.transaction, self._mark, self._token)
                if marked.read_only:
                    db.forget_connections()
                    raise DatabaseUnavailable("PostgreSQL is unavailable (it is read-only)")
            except BaseException:
                held.close()
                raise
        reset_after_fork(self)
        return _Open(held, marked)
