"""The one clock: the SQL function `taskqueues.now()`, which every statement reads."""

from datetime import datetime

from sqlalchemy import text

from taskqueues.db.engine import Database

_NOW = text("SELECT taskqueues.now()")


def now(db: Database) -> datetime:
    moment: datetime = db.execute(_NOW)[0][0]
    return moment
