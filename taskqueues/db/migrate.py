"""Bringing the schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from taskqueues.db.engine import Database
from taskqueues.db.errors import Remedy, explained, remedy_for
from taskqueues.db.schema import REVISION, SCHEMA, check_schema
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line

_OLDEST_SERVER = 13

# READ COMMITTED, so that a host that waited for the lock sees what the first one did.
_LOCK = text("""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;
    SELECT pg_advisory_xact_lock(hashtextextended('taskqueues migrate', 0))
""")
# CREATE SCHEMA IF NOT EXISTS would ask for a right that the owner of a ready-made schema lacks.
_HAS_SCHEMA = text("SELECT 1 FROM pg_namespace WHERE nspname = 'taskqueues'")
_CREATE_SCHEMA = text("CREATE SCHEMA taskqueues")


def migrate(db: Database, routines: str) -> bool:
    """Apply every missing migration in one transaction. Return whether there was one.

    `routines` is SQL that creates or replaces functions. It runs after the last migration.
    """
    with explained():
        try:
            changed = _upgrade(db, routines)
        except DBAPIError as error:
            if remedy_for(error) in (Remedy.RECONNECT, Remedy.TRY_AGAIN):
                raise
            raise TaskQueuesError(
                f"the migration failed and changed nothing ({first_line(error.orig or error)}); "
                f"the database user must own the schema {SCHEMA!r} or be allowed to create it"
            ) from error
    check_schema(db)
    return changed


def _upgrade(db: Database, routines: str) -> bool:
    config = Config()
    location = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", location.replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with db.engine.begin() as connection:
        if (connection.dialect.server_version_info or ()) < (_OLDEST_SERVER,):
            raise TaskQueuesError(f"this PostgreSQL is too old; use {_OLDEST_SERVER} or later")
        connection.execute(_LOCK)
        if not connection.scalar(_HAS_SCHEMA):
            connection.execute(_CREATE_SCHEMA)
        context = MigrationContext.configure(connection, opts={"version_table_schema": SCHEMA})
        current = context.get_current_revision()
        if current == REVISION or (current is not None and current not in known):
            return False
        config.attributes["connection"] = connection
        command.upgrade(config, REVISION)
        connection.exec_driver_sql(routines, execution_options={"no_parameters": True})
        return True
