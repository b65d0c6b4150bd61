"""Running the library's statements in the `session` that a user passes, as to `enqueue`."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.util import greenlet_spawn

from taskqueues.db import callers, framework
from taskqueues.db.callers import CallersTransaction
from taskqueues.db.context import Scoped
from taskqueues.db.engine import Database, joined
from taskqueues.db.framework import DJANGO_APP
from taskqueues.db.prepared import Fetched, Prepared
from taskqueues.db.sql import Sql, Statement, Transaction
from taskqueues.errors import TaskQueuesError

T = TypeVar("T")

IN_RUN_SYNC = "make the call inside SQLAlchemy's run_sync, with the session that this passes"

_SETTINGS = re.compile(r"\A(?:\s*SET LOCAL [^;]*;)+")
_XID = text("SELECT CAST(pg_current_xact_id() AS text)")
_SAVEPOINT, _UNDO, _RELEASE = (
    text(f"{verb} SAVEPOINT taskqueues") for verb in ("", "ROLLBACK TO", "RELEASE")
)


def transaction_on(
    session: object, who: str = "enqueue", if_async: str = "await enqueue_async with it"
) -> CallersTransaction:
    """Wrap the user's session or connection, or raise an error that says what to pass instead.

    For that error, `who` names the function that was called, and `if_async` is the advice to give
    if the session is asynchronous.
    """
    if found := framework.current().transaction_on(session) or callers.synchronous(session):
        return found
    remedy = "give a SQLAlchemy Session or Connection, or a connection of Django or psycopg"
    if callers.asynchronous(session) or hasattr(type(session), "run_sync"):
        remedy = if_async
    elif type(session).__module__.startswith("django."):
        remedy = f"add {DJANGO_APP!r} to INSTALLED_APPS, and give django.db.connection"
    raise TaskQueuesError(f"{who} was given a {type(session).__name__}; {remedy}")


def awaiting_on(
    session: object, who: str
) -> Callable[[Callable[[CallersTransaction], Any]], Awaitable[Any]]:
    """Do as `transaction_on` does, for an asynchronous session or connection.

    Return a function that takes synchronous work for that transaction, and is to be awaited.
    """
    given = session() if isinstance(session, async_scoped_session) else session
    if isinstance(given, AsyncSession | AsyncConnection):
        return lambda work: given.run_sync(lambda sync: work(transaction_on(sync)))
    if bare := callers.asynchronous(given):
        return lambda work: greenlet_spawn(work, bare)
    raise TaskQueuesError(
        f"{who} was given a {type(given).__name__}; give an AsyncSession, an "
        "AsyncConnection, or an asynchronous connection of asyncpg or psycopg"
    )


def transact_on(
    transaction: CallersTransaction, db: Database, work: Callable[[Transaction], T]
) -> T:
    """Do what `Database.transact` does, but as a part of the caller's transaction.

    If `work` raises a `TaskQueuesError`, its writes are undone and the transaction stays usable.
    """

    def in_savepoint(sql: Transaction) -> tuple[T, str | None]:
        sql.execute(_SAVEPOINT)
        try:
            result = work(_WithoutSettings(sql))
        except TaskQueuesError:
            sql.execute(_UNDO)
            sql.execute(_RELEASE)
            raise
        sql.execute(_RELEASE)
        return result, sql.value(str, _XID) if sql.woken else None

    result, xid = transaction.run(in_savepoint)
    if xid and db.url and transaction.woken:
        transaction.wake_after_commit(db.waker, xid)
    return result


@contextmanager
def joining(db: Database, *, or_refuse: bool = False) -> Iterator[set[str]]:
    """Have `db` work in the framework's open transaction, such as a Django view's, if there is one.

    On a connection of its own, a change would outlive a rollback. It would also miss the jobs that
    the transaction has sent, and wait for ever for the rows that it has locked.

    A transaction that is broken or on another database is not joined, or with `or_refuse` is an
    error. Add the ids of changed jobs to the yielded set, so that `get()` does not wait for them.
    """
    host, transaction, changed = framework.current(), None, set[str]()
    if not host.is_in_test_transaction():  # in which all work is done anyway
        with nullcontext() if or_refuse else suppress(Exception):
            transaction = host.open_transaction(db)
    with Scoped(joined, partial(transact_on, transaction, db) if transaction else None):
        yield changed
    if transaction and changed:
        host.note_uncommitted(changed, transaction)


class _WithoutSettings(Transaction):
    """Strips the leading SET LOCAL commands, such as `BY_INDEX`, from each statement.

    In the application's transaction, they would also affect the application's later queries. And
    some drivers accept only one statement in a call.
    """

    def __init__(self, sql: Sql) -> None:
        super().__init__()
        self._sql = sql

    @property
    def encoding(self) -> str:
        return self._sql.encoding

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        # Unlike `as_text`, leave arrays as lists, because asyncpg does not accept array literals.
        clause = statement.whole if isinstance(statement, Prepared) else statement
        return self._sql.fetch(_without_settings(clause), params)

    def wake_relays(self, queues: set[str]) -> None:
        self._sql.wake_relays(queues)


@lru_cache(maxsize=256)
def _without_settings(clause: TextClause) -> TextClause:
    return text(_SETTINGS.sub("", clause.text))
