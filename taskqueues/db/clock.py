"""The library's clock: the SQL function `taskqueues.now()`.

Every statement reads the time from it. So all machines agree on the time, and tests can move it.
"""

from datetime import datetime, timedelta

from sqlalchemy import text

from taskqueues.db.sql import Sql

_NOW = text("SELECT taskqueues.now()")


def now(sql: Sql) -> datetime:
    return sql.values(datetime, _NOW)[0]


def set_offset(sql: Sql, offset: timedelta) -> None:
    """Shift the clock by `offset` for every user of the database. Use it only in tests."""
    sql.execute(
        text(f"""
            CREATE OR REPLACE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE sql STABLE AS
            $$ SELECT statement_timestamp() + interval '{offset.total_seconds():.6f} seconds' $$
        """)
    )
