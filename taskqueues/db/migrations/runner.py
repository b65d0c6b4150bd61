"""`migrate`: applying the steps that the database lacks, one transaction after another.

Progress is recorded in the table `migration_progress`, so an interrupted migration resumes where it
stopped. The schema's revision and the SQL functions change only in the last transaction. Until
then, processes of the older release still see the revision and the functions that they expect.
"""

import pkgutil
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from taskqueues.db.engine import Database
from taskqueues.db.errors import NOT_ALLOWED, Remedy, explained, remedy_for, sqlstate
from taskqueues.db.migrations import locking, versions
from taskqueues.db.migrations.steps import Backfill, Change, Index, Step, grant_as_on
from taskqueues.db.prepared import is_direct
from taskqueues.db.schema import REVISION, SCHEMA, check_schema
from taskqueues.db.sql import Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line, printable

_OLDEST_SERVER = 13
_BACKFILL_ROWS = 5000
# A table up to this size is indexed under a lock, which takes milliseconds. A concurrent build
# would have to wait for every long query in the database, even on a new installation.
_SMALL_TABLE_BYTES = 2**20
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 2, 5

# The lock that keeps two `migrate`s from running at once. It belongs to a transaction that stays
# open throughout, because a session-level lock would not work behind a pooler.
#
# A concurrent index build waits for every transaction that has a snapshot. This one has none while
# it is idle. A statement that blocked on the lock would have one, so a second `migrate` polls
# instead.
_TRY_LOCK = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout');
    SELECT pg_try_advisory_xact_lock(hashtextextended('taskqueues migrate', 0))
"""
_SERVER = text("SELECT CAST(current_setting('server_version_num') AS int) / 10000")
_HAS_SCHEMA = text("SELECT 1 FROM pg_namespace WHERE nspname = 'taskqueues'")
# By default, PostgreSQL looks for a table first in the schema that has the user's name.
_HIDDEN_TABLE = text("""
    SELECT min(tablename) FROM pg_tables
    WHERE schemaname = 'public' AND current_user = 'taskqueues'
        AND current_setting('search_path') ^@ '"$user"'
        AND to_regclass('taskqueues.' || quote_ident(tablename)) IS NOT NULL
""")
_HAS_VERSION = text(
    "SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = ('taskqueues', 'alembic_version')"
)
_VERSION = text("SELECT version_num FROM taskqueues.alembic_version")
_CREATE_VERSION = """
    CREATE TABLE taskqueues.alembic_version (
        version_num varchar(32) NOT NULL CONSTRAINT alembic_version_pkc PRIMARY KEY);
"""
_HAS_PROGRESS = text("SELECT 1 WHERE to_regclass('taskqueues.migration_progress') IS NOT NULL")
# The table is kept, though it is empty between migrations. A table that came and went would break
# logical replication. It gets grants so that a backup can read it halfway through an upgrade.
_CREATE_PROGRESS = f"""
    CREATE TABLE taskqueues.migration_progress (
        revision text, step integer, PRIMARY KEY (revision, step),
        -- NULL once the step is done. Until then, the last id that its backfill has handled.
        after_id text);
    {grant_as_on("alembic_version", "migration_progress")}
"""
_PROGRESS = text("SELECT revision, step, after_id FROM taskqueues.migration_progress")
_NOTE_PROGRESS = text("""
    INSERT INTO taskqueues.migration_progress VALUES (:revision, :step, :after_id)
    ON CONFLICT (revision, step) DO UPDATE SET after_id = excluded.after_id
""")
_FINISH = f"""
    DELETE FROM taskqueues.alembic_version;
    INSERT INTO taskqueues.alembic_version VALUES ('{REVISION}');
    DELETE FROM taskqueues.migration_progress
"""
_BYTES = text("SELECT pg_relation_size(CAST(:table AS regclass))")

# Lists the live relays, workers and gateways, which must be stopped before a breaking step. Beats
# are exempt because they only send jobs. So are remote workers, whose names contain a slash,
# because they do not use the database.
#
# A killed process looks alive until its last report lapses. But a live process has a connection
# that is older than that report. So a report that is older than every open connection is ignored,
# except behind a pooler, which replaces its connections as it likes.
_OLDER_ROLES = """
    SELECT DISTINCT who FROM (
        SELECT 'a ' || role || ' on ' || host AS who, seen_at FROM taskqueues.presence
        WHERE role <> 'beat' AND alive_until > taskqueues.now()
        UNION ALL
        SELECT 'the worker ' || node, seen_at FROM taskqueues.bots
        WHERE strpos(node, '/') = 0 AND seen_at > taskqueues.now() - interval '90 seconds'
        UNION ALL
        SELECT 'the worker ' || worker,
            greatest(started_at, lease_expires_at - :lease * interval '1 second')
        FROM ({running_jobs}) AS job
        WHERE strpos(worker, '/') = 0 AND lease_expires_at > taskqueues.now()) AS report
    WHERE NOT :is_direct OR seen_at >= (
        SELECT min(coalesce(backend_start, '-infinity')) FROM pg_stat_activity
        WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid())
    ORDER BY who LIMIT 5
"""
# Keeps the older release's processes from starting between a breaking step and the last step.
_SHUT_OUT_OLDER_ROLES = f"""
    UPDATE taskqueues.revisions SET oldest_reader = '{REVISION}'
    WHERE revision = (SELECT version_num FROM taskqueues.alembic_version)
"""


class PlannedStep(NamedTuple):
    revision: str
    # The step's position in its revision, from 0.
    number: int
    step: Step


def all_steps() -> list[PlannedStep]:
    modules = sorted(module.name for module in pkgutil.iter_modules(versions.__path__))
    return [
        PlannedStep(name[1:5], number, step)
        for name in modules
        for number, step in enumerate(import_module(f"{versions.__name__}.{name}").STEPS)
    ]


def migrate(db: Database, routines: str, say: Callable[[str], None]) -> bool:
    """Bring the schema up to date, and return whether it was behind.

    `routines` is SQL that creates or replaces the functions. `say` gets a line of progress whenever
    a step takes more than a moment.
    """
    with explained():
        if (db.value(int, _SERVER) or 0) < _OLDEST_SERVER:
            raise TaskQueuesError(f"this PostgreSQL is too old; use {_OLDEST_SERVER} or later")
        try:
            changed = _revision_of(db) < REVISION and _upgrade(db, routines, say)
        except DBAPIError as error:
            if remedy_for(error) in (Remedy.RECONNECT, Remedy.TRY_AGAIN):
                raise
            remedy = "fix that and run it again"
            if sqlstate(error) == NOT_ALLOWED:
                remedy = f"the user must own the schema {SCHEMA!r} or be allowed to create it"
            cause = first_line(error.orig or error)
            raise TaskQueuesError(f"the migration failed ({cause}); {remedy}") from error
    check_schema(db)
    if hidden := db.value(str, _HIDDEN_TABLE):
        raise TaskQueuesError(
            f"the database user is called {SCHEMA!r}, so that schema's table hides your table "
            f"public.{hidden}; to mend that, run: ALTER ROLE {SCHEMA} SET search_path = public"
        )
    return changed


class _Session:
    """One run of `migrate`: it holds the lock against others, and reports its progress."""

    def __init__(self, connection: Connection, say: Callable[[str], None]) -> None:
        self._connection = connection
        self._say = say
        self._next_report = time.monotonic() + _FIRST_REPORT_SECONDS
        self.heading = "Before the first step"
        while not connection.exec_driver_sql(_TRY_LOCK).scalar():
            connection.rollback()
            self._print("waiting for another `migrate` to finish")
            time.sleep(0.1)

    def check_lock(self) -> None:
        """Raise if the lock's connection has broken. This also keeps it from looking idle."""
        self._connection.exec_driver_sql("SELECT")

    def report(self, activity: str) -> None:
        self.check_lock()
        self._print(activity)

    def _print(self, activity: str) -> None:
        """Print a line every few seconds at most. A quick migration prints nothing."""
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
            self._say(f"{self.heading}: {activity}.")


def _upgrade(db: Database, routines: str, say: Callable[[str], None]) -> bool:
    connection = db.engine.connect()
    try:
        return _apply_all(db, routines, _Session(connection, say))
    finally:
        with suppress(DBAPIError):  # if the connection has broken, the lock is gone anyway
            connection.close()


def _apply_all(db: Database, routines: str, session: _Session) -> bool:
    if (installed := _revision_of(db)) >= REVISION:
        return False
    if not db.execute(_HAS_PROGRESS):
        # CREATE SCHEMA IF NOT EXISTS needs the CREATE privilege on the database even if the schema
        # exists. A user for whom an administrator has created the schema may lack it.
        schema = "" if db.execute(_HAS_SCHEMA) else f"CREATE SCHEMA {SCHEMA};"
        version = "" if db.execute(_HAS_VERSION) else _CREATE_VERSION
        locking.change(db, schema + version + _CREATE_PROGRESS, (), session.report)
    begun = {(revision, step): after for revision, step, after in db.fetch(_PROGRESS, {}).rows}
    plan = [each for each in all_steps() if each.revision > installed]
    for position, planned in enumerate(plan, 1):
        session.heading = f"Step {position} of {len(plan)}, in revision {planned.revision}"
        if (after_id := begun.get((planned.revision, planned.number), "")) is not None:
            finish = f"{routines};\n{_FINISH}" if position == len(plan) else None
            _apply(db, planned, after_id, finish, session)
    return True


def _revision_of(db: Database) -> str:
    return (db.execute(_HAS_VERSION) and db.value(str, _VERSION)) or ""


def _apply(
    db: Database, planned: PlannedStep, after_id: str, finish: str | None, session: _Session
) -> None:
    step, report = planned.step, session.report
    note_done = f"""
        INSERT INTO taskqueues.migration_progress VALUES ('{planned.revision}', {planned.number})
        ON CONFLICT (revision, step) DO UPDATE SET after_id = NULL
    """
    if isinstance(step, Backfill):
        _backfill(db, planned, step, after_id, report)
        step = Change("")
    elif isinstance(step, Index):
        if (db.value(int, _BYTES, table=f"{SCHEMA}.{step.table}") or 0) > _SMALL_TABLE_BYTES:
            locking.build_concurrently(db, step, report)
            step = Change("")
        else:
            drop = f"DROP INDEX IF EXISTS {SCHEMA}.{step.name};"
            step = Change(drop + step.sql(concurrently=False), (step.table,))
    running_jobs = step.breaks_older_roles

    def check_before_try() -> None:
        session.check_lock()
        if running_jobs and (alive := _older_roles(db, running_jobs)):
            raise TaskQueuesError(
                "the older release's relays, workers and gateways cannot use the new schema, and "
                f"some are alive ({printable(', '.join(alive))}). The steps that do them no harm "
                "are done; stop them and migrate again. One that was killed counts as alive for "
                "up to 90 seconds, and until its jobs' leases have lapsed"
            )

    statements = [step.sql, _SHUT_OUT_OLDER_ROLES if running_jobs else "", finish or note_done]
    locking.change(db, ";\n".join(statements), step.locks, report, check_before_try)


def _older_roles(db: Database, running_jobs: str) -> list[str]:
    with db.autocommitting() as connection:
        params = {"is_direct": is_direct(connection), "lease": db.lease_seconds}
    return db.values(str, text(_OLDER_ROLES.format(running_jobs=running_jobs)), **params)


def _backfill(
    db: Database, planned: PlannedStep, step: Backfill, after_id: str, report: Callable[[str], None]
) -> None:
    rows = f"FROM {SCHEMA}.{step.table} WHERE id > :after_id AND ({step.where})"
    next_ids = text(f"SET LOCAL statement_timeout = 0; SELECT id {rows} ORDER BY id LIMIT :limit")

    def one_page(transaction: Transaction) -> list[str]:
        if ids := transaction.values(str, next_ids, after_id=after_id, limit=_BACKFILL_ROWS):
            if isinstance(step.work, str):
                transaction.execute(text(step.work), ids=ids)
            else:
                step.work(transaction, ids)
            where = {"revision": planned.revision, "step": planned.number}
            transaction.execute(_NOTE_PROGRESS, **where, after_id=ids[-1])
        return ids

    count = text(f"SET LOCAL statement_timeout = 0; SELECT count(*) {rows}")
    done, total = 0, db.value(int, count, after_id=after_id) or 0
    while done < total and (ids := db.transact(one_page)):
        done, after_id = done + len(ids), ids[-1]
        report(f"converting the rows of {step.table}, {done:,} of {total:,}")
