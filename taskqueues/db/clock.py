"""The one clock: the SQL function `taskqueues.now()`, which every statement reads."""

from datetime import datetime, timedelta

from sqlalchemy import text

from taskqueues.db.engine import Database

_NOW = text("SELECT taskqueues.now()")


def now(db: Database) -> datetime:
    moment: datetime = db.execute(_NOW)[0][0]
    return moment


def set_offset(db: Database, offset: timedelta) -> None:
    """Make the clock run ahead or behind. Only for a test's own database."""
    db.execute(
        text(f"""
            CREATE OR REPLACE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE sql STABLE AS
            $$ SELECT statement_timestamp() + interval '{offset.total_seconds():.6f} seconds' $$
        """)
    )
