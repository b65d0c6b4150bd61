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
    # Raised by each acquisition, and by an operator's move.
    Column("fence", BigInteger, nullable=False, server_default=text("0")),
    # The lock. A token that outlives `locked_until` is the trace of a runner that died.
    Column("token", Uuid),
    Column("holder", Text),
    Column("locked_until", Moment),
    Column("deadline", Moment),
    Column("held", Boolean, nullable=False, server_default=false()),
    # Of the period at the watermark.
    Column("attempts", Integer, nullable=False, server_default=text("0")),
    Column("error", Text),
    Column("completed_at", Moment),
    CheckConstraint("token IS NULL OR locked_until <= deadline", name="cursors_lock"),
    CheckConstraint("(token IS NULL) = (locked_until IS NULL)", name="cursors_unlocked"),
)
