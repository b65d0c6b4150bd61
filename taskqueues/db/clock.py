"""The one clock: the SQL function `taskqueues.now()`, which every statement reads."""

from datetime import datetime, timedelta

from sqlalchemy import text

from taskqueues.db.sql import Sql

_NOW = text("SELECT taskqueues.now()")


def now(sql: Sql) -> datetime:
    return sql.values(datetime, _NOW)[0]


def set_offset(sql: Sql, offset: timedelta) -> None:
    """Make the clock run ahead or behind. Only for a test's own database."""
    sql.execute(
        text(f"""
            CREATE OR REPLACE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE sql STABLE AS
            $$ SELECT statement_timestamp() + interval '{offset.total_seconds():.6f} seconds' $$
        """)
    )
