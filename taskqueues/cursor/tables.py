"""The table of cursors."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Integer,
    Table,
    Text,
    Uuid,
    false,
    text,
)

from taskqueues.db.schema import Moment, Name, metadata

cursors = Table(
    "cursors",
    metadata,
    Column("name", Name, primary_key=True),
    Column("scope", Name, primary_key=True),
    Column("watermark", Moment, nullable=False),
    # Incremented each time the lock is acquired, and when an operator moves the cursor.
    Column("fence", BigInteger, nullable=False, server_default=text("0")),
    # The lock. If `token` is still set after `locked_until`, its runner died without unlocking.
    Column("token", Uuid),
    Column("holder", Text),
    Column("locked_until", Moment),
    Column("deadline", Moment),
    Column("held", Boolean, nullable=False, server_default=false()),
    # The attempts at the period that starts at `watermark`, and the latest error.
    Column("attempts", Integer, nullable=False, server_default=text("0")),
    Column("error", Text),
    Column("completed_at", Moment),
    CheckConstraint("token IS NULL OR locked_until <= deadline", name="cursors_lock"),
    CheckConstraint("(token IS NULL) = (locked_until IS NULL)", name="cursors_unlocked"),
)
