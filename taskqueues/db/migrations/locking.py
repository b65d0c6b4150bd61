"""Altering tables that are in use, without blocking the application or deadlocking with it.

There are two hazards. First, PostgreSQL queues lock requests: while a request for an exclusive lock
waits behind one long transaction, every later enqueue waits behind that request. Second, a session
that holds one table while it waits for another can deadlock with an application's transaction, and
PostgreSQL may choose to abort the application's. So a change made here:

- does not ask for its locks while a long transaction holds one of the tables,
- waits less than a second for its first table, and not at all for the others,
- takes its locks, does its work and commits in one call, so a frozen `migrate` holds no lock.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import psycopg2
from psycopg2 import errors, extensions
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from taskqueues.db.engine import Database
from taskqueues.db.migrations.steps import Index
from taskqueues.db.prepared import is_direct
from taskqueues.db.roles import AS_LOGIN
from taskqueues.model.display import duration
from taskqueues.model.text import show

# The lock timeout, in seconds, doubles with each try. It stays below PostgreSQL's default
# `deadlock_timeout`, so `migrate` gives up before PostgreSQL would abort anyone for a deadlock.
_FIRST_WAIT, _LONGEST_WAIT = 0.025, 0.8
_INDEX_POLL_SECONDS = 0.25

# First take SHARE UPDATE EXCLUSIVE locks, which do not block reads or writes but do conflict with
# autovacuum. Their timeout is longer than `deadlock_timeout`, because PostgreSQL cancels an
# autovacuum only after a lock has been awaited for that long. Then take the exclusive locks.
_LOCK = """
    SET LOCAL lock_timeout = '2s'; LOCK TABLE {every} IN SHARE UPDATE EXCLUSIVE MODE;
    SET LOCAL lock_timeout = {milliseconds}; LOCK TABLE {first};
    LOCK TABLE {every} NOWAIT;
"""
# The 1 ms timeout keeps the step from waiting for any lock that it has not declared.
_CHANGE = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;
    {lock} SET LOCAL lock_timeout = 1; {sql}
"""

# `host` and `seconds` are NULL for other users' sessions, and `pid` is NULL for a prepared
# transaction.
_SESSION = """
    pid, usename AS user, application_name AS application,
    host(client_addr) AS host, date_part('epoch', clock_timestamp() - xact_start) AS seconds
"""
# An SIReadLock only records what a serializable transaction has read, and blocks nobody.
_HOLDERS = text(f"""{AS_LOGIN}
    SELECT virtualtransaction AS transaction, min(relname) AS table,
        bool_and(mode = 'ShareUpdateExclusiveLock') AS is_maintenance, {_SESSION}
    FROM pg_locks JOIN pg_class ON pg_class.oid = relation LEFT JOIN pg_stat_activity USING (pid)
    WHERE granted AND mode <> 'SIReadLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relnamespace = CAST('taskqueues' AS regnamespace) AND relname = ANY(:tables)
    GROUP BY virtualtransaction, pid, usename, application_name, client_addr, xact_start
    ORDER BY xact_start, pid
""")
_NO_TIMEOUTS = """
    SELECT set_config(name, '0', false) FROM pg_settings
    WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout')
"""
_INDEX_IS_VALID = text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")
_BUILD = text(f"""{AS_LOGIN}
    SELECT phase, coalesce(100 * blocks_done / nullif(blocks_total, 0), 0) AS percent, {_SESSION}
    FROM (
        SELECT phase, blocks_done, blocks_total, (pg_blocking_pids(pid))[1] AS pid
        FROM pg_stat_progress_create_index
        WHERE datname = current_database() AND relid = (
            SELECT oid FROM pg_class
            WHERE relnamespace = CAST('taskqueues' AS regnamespace) AND relname = :table)) AS build
    LEFT JOIN pg_stat_activity USING (pid)
""")


class _Session(NamedTuple):
    pid: int | None
    user: str | None
    application: str | None
    host: str | None
    seconds: float | None

    def __str__(self) -> str:
        """Describe the session. Its query is left out, since that may contain private data."""
        if self.pid is None:
            return "a prepared transaction (see pg_prepared_xacts)"
        known = {"user": self.user, "application": self.application, "host": self.host}
        facts = [f"{name} {show(value)}" for name, value in known.items() if value]
        if self.seconds is not None:
            facts.append(f"open for {duration(self.seconds)}")
        return f"the transaction of pid {self.pid} ({', '.join(facts)})"


class _Holder(NamedTuple):
    table: str
    # True for a vacuum or similar work. Waiting for its lock blocks no enqueue, and PostgreSQL may
    # cancel it for us.
    is_maintenance: bool
    session: _Session


def change(
    db: Database,
    sql: str,
    tables: Sequence[str],
    report: Callable[[str], None],
    before_each_try: Callable[[], None] = lambda: None,
) -> None:
    """Run `sql` with `tables` locked exclusively. Retry until the locks can be had."""
    for tries in count():
        patience = min(_FIRST_WAIT * 2 ** min(tries, 10), _LONGEST_WAIT)
        before_each_try()
        if lasting := _lasting_holders(db, tables, patience):
            others = f", and for {len(lasting) - 1} more" if lasting[1:] else ""
            report(f"waiting for {lasting[0].session}, which has used {lasting[0].table}{others}")
        if all(holder.is_maintenance for holder in lasting):
            # A try waits for only one table's lock. Successive tries rotate through the tables,
            # since any of them may be the busiest.
            if _try_change(db, sql, tables, tries, patience):
                return
            if not lasting:
                report(f"waiting for a pause in the use of {', '.join(tables) or 'the tables'}")
            time.sleep(patience)


def _lasting_holders(db: Database, tables: Sequence[str], seconds: float) -> list[_Holder]:
    """Return the transactions that hold one of the tables now, and still do after `seconds`."""

    def holders() -> dict[str, _Holder]:
        rows = db.fetch(_HOLDERS, {"tables": list(tables)}).rows if tables else ()
        return {row[0]: _Holder(row[1], row[2], _Session(*row[3:])) for row in rows}

    if not (before := holders()):
        return []
    time.sleep(seconds)
    return [holder for transaction, holder in holders().items() if transaction in before]


def _try_change(db: Database, sql: str, tables: Sequence[str], tries: int, seconds: float) -> bool:
    names, lock = [f"taskqueues.{table}" for table in tables], ""
    if names:
        first, milliseconds = names[tries % len(names)], round(seconds * 1000)
        lock = _LOCK.format(every=", ".join(names), first=first, milliseconds=milliseconds)
    with db.autocommitting() as connection, connection.cursor() as cursor:
        try:
            cursor.execute(_CHANGE.format(lock=lock, sql=sql))
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            return False
    return True


def build_concurrently(db: Database, index: Index, report: Callable[[str], None]) -> None:
    """Build an index without blocking writes, cleaning up after an interrupted earlier build."""
    # PostgreSQL keeps building an index after its client has been killed. Wait for such a build.
    while _report_build(db, index, report):
        time.sleep(_INDEX_POLL_SECONDS)
    is_valid = db.value(bool, _INDEX_IS_VALID, name=f"taskqueues.{index.name}")
    if is_valid is False:
        _run_watched(db, f"DROP INDEX CONCURRENTLY taskqueues.{index.name}", index, report)
    if not is_valid:
        _run_watched(db, index.sql(concurrently=True), index, report)


def _run_watched(db: Database, sql: str, index: Index, report: Callable[[str], None]) -> None:
    """Run a long statement in a thread, while this one reports progress and handles Ctrl-C."""
    # Use a plain cursor. `WatchedCursor` may prepend SET LOCAL ROLE, which would make the call a
    # transaction, and CONCURRENTLY is not allowed in one.
    with db.new_connection() as connection, extensions.cursor(connection) as cursor:
        if is_direct(connection):  # behind a pooler, the settings would stay on a shared session
            cursor.execute(_NO_TIMEOUTS)
        with ThreadPoolExecutor(1) as thread:
            statement = thread.submit(cursor.execute, sql)
            try:
                while wait([statement], _INDEX_POLL_SECONDS).not_done:
                    if not _report_build(db, index, report):
                        report(f"waiting to build the index {index.name}")
            finally:
                if not statement.done():
                    _cancel(connection)
        if isinstance(error := statement.exception(), psycopg2.Error):
            raise DBAPIError(None, None, error) from error
        statement.result()


def _cancel(connection: extensions.connection) -> None:
    with suppress(psycopg2.Error):  # the connection has broken, which ends the call too
        connection.cancel()


def _report_build(db: Database, index: Index, report: Callable[[str], None]) -> bool:
    """Report the progress of any index build on the table. Return whether there is one."""
    rows = db.fetch(_BUILD, {"table": index.table}).rows
    for phase, percent, *session in rows:
        if session[0] is None:
            report(f"building the index {index.name} ({phase}, {percent}%)")
        else:
            report(f"waiting for {_Session(*session)}, to build the index {index.name}")
    return bool(rows)
