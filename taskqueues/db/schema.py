"""The PostgreSQL schema of the library's tables, and the check that this release can use it."""

from typing import NamedTuple

from sqlalchemy import Column, DateTime, MetaData, Table, Text, text

from taskqueues.db.engine import Database
from taskqueues.db.errors import NO_SCHEMA
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show
from taskqueues.version import VERSION

SCHEMA = "taskqueues"
REVISION = "0016"

# The type for ids and names. The "C" collation compares bytes, which is fast, and its order cannot
# change when the C library is upgraded.
Name = Text(collation="C")
Moment = DateTime(timezone=True)

metadata = MetaData(schema=SCHEMA)

# Each migration records in `oldest_reader` the oldest revision whose code still works on the new
# schema. A relay or a worker of an older revision refuses to start.
revisions = Table(
    "revisions",
    metadata,
    Column("revision", Name, primary_key=True),
    Column("oldest_reader", Name, nullable=False),
)

_CURRENT = text("""
    SELECT version_num AS revision, oldest_reader
    FROM taskqueues.alembic_version LEFT JOIN taskqueues.revisions ON revision = version_num
""")
_TABLES = text("""
    SELECT quote_ident(tablename) FROM pg_tables
    WHERE schemaname = 'taskqueues' AND tablename NOT IN ('alembic_version', 'revisions')
""")


class _Installed(NamedTuple):
    revision: str
    oldest_reader: str | None


def check_schema(db: Database) -> None:
    found = db.row(_Installed, _CURRENT)
    if found is None or found.revision < REVISION:
        raise TaskQueuesError(NO_SCHEMA)
    if found.oldest_reader is None or found.oldest_reader > REVISION:
        raise _too_new(found.revision)


def empty_tables(db: Database) -> None:
    """Delete all jobs and all other data, to reset the database between tests."""
    names = db.values(str, _TABLES)
    db.execute(text(";".join(f"DELETE FROM {SCHEMA}.{name}" for name in names)))


def _too_new(revision: str) -> TaskQueuesError:
    return TaskQueuesError(
        f"a newer release has migrated the database (revision {show(revision)}), and "
        f"taskqueues {VERSION} cannot use it; upgrade taskqueues, then run `taskqueues migrate`"
    )
