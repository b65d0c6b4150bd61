"""The library's connections to PostgreSQL."""

import logging
import random
import select
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, cast

import psycopg2
from psycopg2.extensions import connection as Driver  # noqa: N812
from sqlalchemy import Engine, create_engine, event, text
from sqlalchemy.exc import DBAPIError, DisconnectionError

from taskqueues._forks import reset_after_fork
from taskqueues._text import first_line
from taskqueues.db.prepared import Fetched, Prepared
from taskqueues.db.sql import Sql, Statement, Transaction
from taskqueues.db.url import parse_url
from taskqueues.db.wake import Waker
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.settings import Settings

T = TypeVar("T")

logger = logging.getLogger(__name__)

NO_SCHEMA = "the database has no taskqueues tables, or older ones; run `taskqueues migrate`"

_POOL_SIZE = 16
_CONFLICT_TRIES = 8
_CONFLICTS = {"40001", "40P01"}
_MISSING_OBJECTS = {"3F000", "42P01", "42703", "42883"}
# Connection trouble, no resources, shutdown, a demoted primary, our own idle time-out.
_OUTAGES = ("08", "53", "57P", "25006", "25P03")

# The time-out frees the locks of a process that is frozen in the middle of a transaction.
_BEGIN = text("""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = :idle_ms
""")


class Database(Sql):
    """Runs the library's statements. Nothing connects until one is run."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self.idle_ms = int(min(max(settings.lease_seconds, 5), 3600) * 1000)
        self.waker = Waker(self)
        reset_after_fork(self)

    @property
    def url(self) -> str | None:
        return self._settings.database_url

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            with self._lock:
                self._engine = self._engine or _make_engine(self._settings)
        return self._engine

    def fetch(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        def attempt() -> Fetched:
            with explained():
                # Whoever listens to the engine, as tracing does, should see every statement.
                direct = isinstance(statement, Prepared) and not self._is_listened_to()
                fetched = cast(Prepared, statement).run(self.engine, params) if direct else None
                return fetched or self._send(statement, params)

        return _retrying_conflicts(attempt)

    def wake_relays(self, queues: set[str]) -> None:
        self.waker.wake(queues)

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a short transaction, and again if it loses a deadlock."""

        def attempt() -> T:
            with explained(), self.engine.begin() as connection:
                transaction = Transaction(connection)
                transaction.execute(_BEGIN, idle_ms=self.idle_ms)
                result = work(transaction)
            self.wake_relays(transaction.woken)
            return result

        return _retrying_conflicts(attempt)

    def close(self) -> None:
        self.waker.close()
        if self._engine:
            self.engine.dispose()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._engine:
            self.engine.dispose(close=False)

    def _is_listened_to(self) -> bool:
        return bool(self.engine.dispatch.before_cursor_execute)

    def _send(self, statement: Statement, params: Mapping[str, object]) -> Fetched:
        with self.engine.connect() as connection:
            # SQLAlchemy's AUTOCOMMIT would undo itself with a SET: a round trip, and one that
            # stays on a pooler's shared server connection.
            driver = cast(Driver, connection.connection.driver_connection)
            driver.autocommit = True
            try:
                return Transaction(connection).fetch(statement, params)
            finally:
                if not driver.closed:
                    driver.autocommit = False


def _make_engine(settings: Settings) -> Engine:
    engine = create_engine(
        parse_url(settings.database_url),
        pool_size=_POOL_SIZE,
        max_overflow=-1,  # a heartbeat never queues behind tasks
        pool_use_lifo=True,
        use_native_hstore=False,
    )
    event.listen(engine, "checkout", _drop_if_closed)
    return engine


@contextmanager
def explained() -> Iterator[None]:
    """Turn an outage or a missing schema into an error that names the remedy."""
    try:
        try:
            yield
        except psycopg2.Error as error:  # SQLAlchemy wraps only what arises from a statement
            raise DBAPIError(None, None, error) from error
    except DBAPIError as error:
        if is_outage(error):
            raise DatabaseUnavailable(
                f"PostgreSQL is unavailable ({first_line(error.orig or error)}); "
                "check that it runs and that TASKQUEUES_DATABASE_URL is right"
            ) from error
        if is_missing_schema(error):
            raise TaskQueuesError(NO_SCHEMA) from error
        raise


def is_outage(error: DBAPIError) -> bool:
    if error.connection_invalidated:
        return True
    if code := _sqlstate(error):
        return code.startswith(_OUTAGES)
    return isinstance(error.orig, psycopg2.OperationalError | psycopg2.InterfaceError)


def is_missing_schema(error: DBAPIError) -> bool:
    return _sqlstate(error) in _MISSING_OBJECTS


def outlasting_outage(work: Callable[[], T]) -> T:
    """Try `work` until PostgreSQL answers."""
    pause = 0.0
    while True:
        try:
            return work()
        except DatabaseUnavailable as error:
            if not pause:
                logger.warning("Waiting: %s", error)
        pause = min(pause * 2 or 0.05, 0.5)
        time.sleep(pause)


def _sqlstate(error: DBAPIError) -> str | None:
    # A producer's own connection may be psycopg 3's, which has the second name.
    return getattr(error.orig, "pgcode", None) or getattr(error.orig, "sqlstate", None)


def _retrying_conflicts(attempt: Callable[[], T]) -> T:
    for tries in range(1, _CONFLICT_TRIES):
        try:
            return attempt()
        except DBAPIError as error:
            if _sqlstate(error) not in _CONFLICTS:
                raise
        time.sleep(random.uniform(0, 0.02 * tries))
    return attempt()


def _drop_if_closed(connection: Driver, _record: object, _proxy: object) -> None:
    """Notice a restarted server without the round trip of a ping.

    An idle connection has nothing to read unless the server has said goodbye.
    """
    if connection.closed:
        raise DisconnectionError
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise DisconnectionError
