"""Connects the library to Django's transactions, by implementing `db/framework.py`.

A job that is sent inside `atomic()` joins that transaction (`_JoinedTransaction`). A task with
`atomic=True` runs inside a block that commits together with the job (`_HeldAtomicBlock`).
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django import db as django_db
from django.core.exceptions import SynchronousOnlyOperation
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import Atomic, TransactionManagementError, atomic
from django.utils.connection import ConnectionProxy
from psycopg2.extensions import TRANSACTION_STATUS_INERROR
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from taskqueues.contrib.django import conf
from taskqueues.db.callers import CallersTransaction, OnPsycopg
from taskqueues.db.errors import sqlstate
from taskqueues.db.framework import Framework
from taskqueues.db.held import BACK_TO_SAVEPOINT, CHECK_DEFERRED, SAVEPOINT, HeldTransaction
from taskqueues.db.sql import Sql, Transaction
from taskqueues.db.wake import Waker
from taskqueues.errors import TaskQueuesError

T = TypeVar("T")

# Identifies a database. Comparing URLs is not enough, since two URLs can lead to the same database,
# for example one through a pooler and one direct.
_IDENTITY = text(
    "SELECT concat(extract(epoch FROM pg_postmaster_start_time()), current_database())"
)
# Before a job commits, `db/fenced.py` changes these settings for the rest of the transaction. In a
# Django `TestCase` the transaction continues after the job, so we reset them.
_RESET_SETTINGS = text(
    "SET CONSTRAINTS ALL DEFERRED; SET LOCAL idle_in_transaction_session_timeout = 0"
)


class Django(Framework):
    def __init__(self) -> None:
        self._shared: dict[tuple[object, ...], bool] = {}

    def database_url(self, own: str | None) -> str | None:
        # Tests must never reach the database that is configured for real work.
        return own if own and not conf.is_test_database() else conf.database_url()

    def transaction_on(self, connection: object) -> CallersTransaction | None:
        if not isinstance(connection, BaseDatabaseWrapper | ConnectionProxy):
            return None
        if connection.vendor != "postgresql":
            raise TaskQueuesError(
                f"the connection is to {connection.vendor}; give one to the app's database"
            )
        return _JoinedTransaction(connection)

    def open_transaction(self, db: Sql) -> CallersTransaction | None:
        connection, url = conf.connection(), getattr(db, "url", None)
        if conf.is_testing() and not url:
            raise TaskQueuesError(
                f"the test database is {connection.vendor}, and jobs need PostgreSQL; "
                "run this test on PostgreSQL, or call its tasks with task_always_eager"
            )
        if conf.is_testing() and url == conf.database_url():
            # Open a cursor, so that a test without database access fails here as it would with the
            # ORM.
            with suppress(SynchronousOnlyOperation):
                connection.cursor().close()
        is_open = connection.in_atomic_block or (
            connection.connection and not connection.autocommit
        )
        if is_open and self.shares_database_with(db):
            return _JoinedTransaction(connection)
        for other in django_db.connections.all(initialized_only=True):
            if not all(map(_is_from_test_case, other.atomic_blocks)):
                return self._joined_through(other, db)
        return None

    def _joined_through(self, connection: Any, db: Sql) -> CallersTransaction:
        """Sent now, the job could outlive a rollback. Sent after the commit, it could be lost."""
        if self.shares_database_with(db, connection):
            return _JoinedTransaction(connection)
        raise TaskQueuesError(
            f"a job cannot commit with this atomic() block, since the jobs are not in Django's "
            f"database {connection.alias!r}; keep them there, or send it with delay_on_commit() "
            "or with transactional=False; call emit and app.crons in transaction.on_commit()"
        )

    def after_commit(self, function: Callable[[], None]) -> None:
        for each in django_db.connections.all(initialized_only=True):
            if each.in_atomic_block:
                return each.on_commit(function, robust=True)
        return function()

    def note_uncommitted(self, result_ids: Iterable[str], on: CallersTransaction) -> None:
        if isinstance(on, _JoinedTransaction) and on.django.in_atomic_block and not _is_test_case():
            on.django.on_commit(_Uncommitted(result_ids))

    def is_uncommitted(self, result_ids: set[str]) -> bool:
        return any(
            isinstance(hook, _Uncommitted) and not hook.isdisjoint(result_ids)
            for connection in django_db.connections.all(initialized_only=True)
            for _, hook, _ in connection.run_on_commit
        )

    def is_in_test_transaction(self) -> bool:
        return _is_test_case() and conf.connection().vendor == "postgresql"

    def drop_old_connections(self) -> None:
        for each in django_db.connections.all(initialized_only=True):
            if not each.in_atomic_block:
                each.close_if_unusable_or_obsolete()

    async def drop_old_async_connections(self) -> None:
        await sync_to_async(self.drop_old_connections)()

    def transact(self, work: Callable[[Transaction], T]) -> T:
        with atomic(conf.alias()):
            return work(OnPsycopg(conf.connection().connection))

    def hold(self, db: Sql) -> HeldTransaction:
        with _as_our_errors():
            if not self.shares_database_with(db):
                raise TaskQueuesError(
                    f"atomic=True needs the jobs to be in Django's database {conf.alias()!r}; "
                    "unset TASKQUEUES_DATABASE_URL, or set TASKQUEUES_DATABASE_ALIAS"
                )
            return _HeldAtomicBlock(conf.connection())

    def shares_database_with(self, db: Sql, connection: Any = None) -> bool:
        connection, url = connection or conf.connection(), getattr(db, "url", None)
        key = url, connection.alias, connection.settings_dict["NAME"]
        if key not in self._shared and connection.vendor == "postgresql":
            self._shared[key] = (
                connection.alias == conf.alias() and url == conf.database_url()
            ) or (db.value(str, _IDENTITY) == _JoinedTransaction(connection).value(str, _IDENTITY))
        return self._shared.get(key, False)


class _Uncommitted(frozenset[str]):
    """The ids of jobs that were sent in a transaction that is still open.

    It is registered as an `on_commit` hook that does nothing. Django drops its hooks on commit or
    rollback, so the ids are in `run_on_commit` for exactly as long as they are uncommitted.
    """

    def __call__(self) -> None:
        pass


class _JoinedTransaction(OnPsycopg):
    """The caller's open Django transaction, in which we write the jobs that it sends."""

    def __init__(self, connection: Any) -> None:
        connection.validate_no_broken_transaction()
        connection.ensure_connection()
        super().__init__(connection.connection)
        self.django = connection

    def wake_after_commit(self, waker: Waker, xid: str) -> None:
        if self.django.in_atomic_block:
            self.django.on_commit(partial(waker.wake, self.woken), robust=True)
        else:
            super().wake_after_commit(waker, xid)

    def as_callers(self, error: DBAPIError) -> BaseException:
        try:
            with self.django.wrap_database_errors:
                raise error.orig or error
        except django_db.Error as djangos:
            return djangos


class _HeldAtomicBlock(HeldTransaction):
    """An `atomic()` block that stays open after the task returns, until the job is settled.

    Celery closes Django's connections as soon as a task returns, which would roll the block back.
    So we replace the connection's `close`, and really close it once the block has ended.
    """

    def __init__(self, connection: Any) -> None:
        self._django = connection
        self._earlier_hooks = len(connection.run_on_commit)
        self._block: Atomic | None = atomic(connection.alias)
        self._block.__enter__()
        self._wants_closing = False
        connection.close = self._close_later
        self.driver: Any = connection.connection
        self.transaction = OnPsycopg(self.driver)

    @property
    def session(self) -> Session:
        raise TaskQueuesError(
            "a task in Django's transaction has no SQLAlchemy session; with atomic=True use the "
            "ORM, and test a task that needs self.session in a TransactionTestCase"
        )

    @property
    def is_broken(self) -> bool:
        return bool(getattr(self.driver, "closed", False))

    def flush(self) -> None:
        # Check the driver's status too. Django does not set `needs_rollback` after an error on a
        # raw cursor, nor, since 6.0, after one in a small `bulk_create`.
        aborted = self.driver.info.transaction_status == TRANSACTION_STATUS_INERROR
        if aborted or self._django.needs_rollback:
            raise _MarkedForRollback(
                "the task's transaction is marked for rollback; put an atomic() of its own "
                "around a statement whose error the task catches"
            )

    def check_can_commit(self) -> None:
        if self._django.atomic_blocks[-1] is not self._block:
            raise TaskQueuesError("a job cannot save inside an atomic() block; save after it")

    def savepoint(self) -> Callable[[], None]:
        self.flush()
        self.transaction.execute(SAVEPOINT)
        earlier_hooks = len(self._django.run_on_commit)

        def undo() -> None:
            self.transaction.execute(BACK_TO_SAVEPOINT)
            self._django.needs_rollback = False
            del self._django.run_on_commit[earlier_hooks:]

        return undo

    def check_deferred(self) -> None:
        with self._django.cursor() as cursor:
            cursor.execute(CHECK_DEFERRED)

    def commit(self) -> list[Callable[[], object]]:
        """Commit, and return the task's `on_commit` hooks for the caller to run.

        If Django ran them here, an exception from a hook would look like a failed commit.
        """
        hooks = self._django.run_on_commit[self._earlier_hooks :]
        del self._django.run_on_commit[self._earlier_hooks :]
        if _is_test_case():
            self.transaction.execute(_RESET_SETTINGS)
        with _as_our_errors():
            self._leave(None)
        return [function for _, function, _ in hooks]

    def close(self) -> None:
        # The block did not commit, possibly because the server has become a read-only standby.
        # Close the connection so that the next job gets a new one.
        self._wants_closing |= self._block is not None and not _is_test_case()
        with suppress(django_db.Error):
            self._leave(TransactionManagementError)

    def _close_later(self) -> None:
        self._wants_closing = True

    def _leave(self, error: type[Exception] | None) -> None:
        if block := self._block:
            self._block = None
            del self._django.close
            try:
                block.__exit__(error, None, None)
            finally:
                if self._wants_closing:
                    self._django.close()


class _MarkedForRollback(TaskQueuesError, TransactionManagementError):
    pass


def _is_test_case() -> bool:
    return any(map(_is_from_test_case, conf.connection().atomic_blocks[:1]))


def _is_from_test_case(block: Any) -> bool:
    return bool(block._from_testcase)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """Re-raise Django's database errors as SQLAlchemy's, which `db/errors.py` can classify."""
    try:
        yield
    except django_db.Error as error:
        cause = error.__cause__ or error
        raise DBAPIError(None, None, cause, connection_invalidated=not sqlstate(cause)) from error
