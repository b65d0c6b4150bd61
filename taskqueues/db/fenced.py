"""The transaction behind a task's `self.session` and a rolling cursor's `run.session`.

User code writes in this transaction, but only the library commits it, and only after a *fence*. The
fence is a statement, in the same transaction, which checks that this worker still owns the job or
the cursor. If the job has been cancelled or given to another worker, the user's writes are rolled
back.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from taskqueues.blocking import off_loop, wait
from taskqueues.db import framework
from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.forks import reset_after_fork
from taskqueues.db.held import HeldOnEngine, HeldTransaction, LastingSession
from taskqueues.db.marks import Mark, Marked, mark_transaction
from taskqueues.db.roles import AS_LOGIN
from taskqueues.db.session_places import session_places
from taskqueues.db.sql import Transaction
from taskqueues.db.watched import brief
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError

T = TypeVar("T")

logger = logging.getLogger(__name__)

# The fence locks the job's row. The idle timeout releases that lock if this process freezes before
# it commits. The other two timeouts are turned off: if one fired in the fence, all of the task's
# work would be rolled back, whereas waiting loses nothing.
_BEFORE_FENCE = """
    SET LOCAL idle_in_transaction_session_timeout = {idle_ms};
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
"""
_HAS_WRITTEN = text("SELECT 1 WHERE pg_current_xact_id_if_assigned() IS NOT NULL")
# Finds one of the library's connections that was opened before the broken transaction began. A
# restart, a failover or the loss of a proxy would have ended such connections too.
_OLDER_CONNECTION_EXISTS = text(f"""{AS_LOGIN}
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
        AND backend_start < :began AND pid <> :pid LIMIT 1
""")


class _Open(NamedTuple):
    held: HeldTransaction
    marked: Marked


class FencedSession:
    """A user's transaction that commits only through a fence. It connects on first use."""

    # A function's steps set this, to take turns. See `running/functions/writes.py`.
    wait_for_turn: Callable[[], None] | None = None

    def __init__(self, db: Database, token: str | None, mark: Mark) -> None:
        self._db = db
        self._mark = mark
        self._token = token
        self._open: _Open | None = None
        self._session: LastingSession | None = None
        # The transaction in which constraints are no longer deferred.
        self._checked: HeldTransaction | None = None
        self._pid = os.getpid()
        # A task that a job calls eagerly has no token. It must not wait for its caller's place.
        self._places = session_places.get() if token else None
        self._opening, self._closes = threading.Lock(), 0
        self._place: Future[None] | None = None
        # Set by the commit: the callbacks that the user has registered with the framework, as with
        # Django's `on_commit`. The caller must run them.
        self.on_commit: list[Callable[[], object]] = []

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def is_broken(self) -> bool:
        return self._open is not None and self._open.held.is_broken

    @property
    def is_on_framework(self) -> bool:
        return self._open is not None and not isinstance(self._open.held, HeldOnEngine)

    def has_written(self) -> bool:
        return bool(self._open and self._open.held.transaction.execute(_HAS_WRITTEN))

    def has_changes(self) -> bool:
        """Say whether a commit would write anything. This does not flush the ORM's changes."""
        is_live = self._open and not self._open.held.is_rolled_back
        return self._has_unflushed_changes() or bool(is_live and self.has_written())

    def only_this_connection_broke(self) -> bool:
        """Return whether only this connection broke, while PostgreSQL and the network were fine.

        If so, the task itself is the likely cause, and the failure is counted against the job.
        """
        if not (self._open and self.is_broken):
            return False
        if getattr(self._open.held.driver, "went_silent", False):
            return False
        try:
            return bool(self._db.execute(_OLDER_CONNECTION_EXISTS, **self._open.marked._asdict()))
        except DatabaseUnavailable:
            return False

    def after_fork(self) -> None:
        """In a forked child, point the connection's socket at /dev/null.

        Otherwise the child, on closing its copy of the connection, could roll back the parent's
        writes.
        """
        if self._open and not self.is_broken:
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), self._open.held.driver.fileno(), inheritable=False)

    def open(self, *, on_framework: bool = False) -> HeldTransaction:
        if os.getpid() != self._pid:
            raise TaskQueuesError(
                "a forked process cannot use its parent's session; open one on app.engine"
            )
        on_framework = on_framework or framework.current().is_in_test_transaction()
        if self._open and self._open.held.is_rolled_back:
            self._open.held.check_rollback()
            self._end()
        # The job's other asyncio tasks go on meanwhile, and one of them may open it.
        while self._places and not (self._open or self._has_place):
            with self._alone():
                place = self._place = self._place or self._places.request()
            wait(place)
        if not self._open:
            with self._alone():
                closes, self._open = self._closes, self._open or self._begin(on_framework)
                if closes != self._closes:  # else these writes would commit with an errback's
                    self.close()
                    raise TaskQueuesError("the job has failed while this thread opened its session")
        return self._open.held

    def get(self) -> Session:
        self._before_use()
        return self.open().session

    def gather(self) -> None:
        """Open the transaction if the ORM session has changes that have not been flushed."""
        if self._has_unflushed_changes():
            self.open()

    def savepoint(self) -> Callable[[], None]:
        """Return a function that rolls back the uncommitted writes made after this call."""
        self.gather()
        if self._open:
            self.open()  # in case it has been rolled back
        marked = self._open
        back_to_mark = marked.held.savepoint() if marked else None

        def undo() -> None:
            if back_to_mark and self._open is marked and not self.is_broken:
                back_to_mark()
            else:
                self.roll_back()

        return undo

    def roll_back(self) -> None:
        """Discard the uncommitted writes. The user can keep writing afterwards."""
        # Keep a broken transaction, so that the end of the attempt can see that it broke.
        if self._open and not self.is_broken:
            self._restart()
        elif self._session and not self._open:
            self._session.rollback()

    def orm_objects(self) -> list[object]:
        return list(self._session or ())

    def check_can_commit(self) -> None:
        if self._open:
            self._open.held.check_can_commit()

    def prepare(self) -> None:
        """Flush, and check deferred constraints, to raise now any error that the commit would.

        At this point Celery can still treat the error as the task's own failure.
        """
        self.gather()
        if self._open:
            self._open.held.flush()
            self._checked = self.open()
            self._checked.check_deferred()

    def commit_if(self, fence: Callable[[Transaction], T]) -> T:
        """Run `fence` in the transaction, commit if its result is truthy, and return that result.

        An error caused by the user's own writes is raised unchanged.
        """
        assert self._open
        self._open.held.flush()
        held = self.open()
        # Check the user's constraints before the fence locks the job's row, and apart from it.
        if held is not self._checked:
            held.check_deferred()
        held.transaction.execute_before_next(_BEFORE_FENCE.format(idle_ms=self._db.idle_ms))
        with explained(), brief():
            if not (answer := fence(held.transaction)):
                return answer
            self.on_commit = held.commit()
        self._db.wake_relays(held.transaction.woken)
        return answer

    def commit_and_continue(self, fence: Callable[[Transaction], T]) -> T:
        """Like `commit_if`, but the user can keep writing afterwards, in a new transaction."""
        self.check_can_commit()
        try:
            return self.commit_if(fence)
        finally:
            # Keep a broken transaction, so that the end of the attempt can see that it broke.
            if not self.is_broken:
                self._restart()

    def close(self) -> None:
        """Roll back whatever is not committed."""
        self._closes += 1
        self.wait_for_turn = None
        if session := self._session:
            self._session = session.reopen = None
            with brief(), suppress(SQLAlchemyError):
                session.close()
        self._end()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Two threads would open a transaction each, and only one of those would commit."""
        if not self._opening.acquire(blocking=False):
            raise TaskQueuesError("two threads are using the job's session at once; take turns")
        try:
            yield
        finally:
            self._opening.release()

    def _before_use(self) -> None:
        if self.wait_for_turn:
            self.wait_for_turn()

    def _has_unflushed_changes(self) -> bool:
        return bool(
            (session := self._session) and (session.new or session.dirty or session.deleted)
        )

    def _restart(self) -> None:
        on_framework = self.is_on_framework
        self._end()
        # A SQLAlchemy session reopens the transaction on its next use. Django's ORM does not go
        # through this class, so its transaction must be reopened now.
        if on_framework:
            self.open(on_framework=True)

    def _end(self) -> None:
        opened, self._open = self._open, None
        place, self._place = self._place, None
        try:
            if opened:
                with brief():
                    opened.held.close()
        finally:
            if self._places and place:
                self._places.release(place)

    @property
    def _has_place(self) -> bool:
        return bool(self._place and self._place.done() and not self._place.exception())

    def _hold_on_engine(self) -> HeldTransaction:
        self._session = self._session or LastingSession(self.open, self._before_use)
        return HeldOnEngine(off_loop(self._db.engine.connect)(), self._session)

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


def call_logged(function: Callable[[], object]) -> None:
    """Call a user's function after a commit, which its error can no longer undo."""
    try:
        function()
    except Exception:
        logger.exception("%r, which was to be called after a commit, failed", function)
