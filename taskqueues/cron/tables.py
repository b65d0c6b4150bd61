"""The tables of cron jobs and their slots."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)

from taskqueues.db.schema import Moment, Name, metadata

crons = Table(
    "crons",
    metadata,
    Column("name", Name, primary_key=True),
    Column("schedule", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("signature", Text, nullable=False),  # the Celery signature, as JSON
    Column("catch_up", Text, nullable=False),
    Column("overlap", Text, nullable=False),
    Column("jitter", Double, nullable=False),
    # The state of the machine in `machine.py`. A paused cron job has `enabled` false.
    Column("enabled", Boolean, nullable=False, server_default=false()),
    Column("generation", BigInteger, nullable=False, server_default=text("0")),
    Column("last_rewind", Moment),
    Column("tick_at", Moment),
    Column("tick_nonce", BigInteger),
    Column("failures", Integer, nullable=False, server_default=text("0")),
    CheckConstraint("(tick_at IS NULL) = (tick_nonce IS NULL)", name="crons_tick"),
)

# `state` is waiting, started, skipped, or the state in which the slot's job ended.
cron_slots = Table(
    "cron_slots",
    metadata,
    Column("name", Name, ForeignKey(crons.c.name, ondelete="CASCADE"), primary_key=True),
    Column("slot", Moment, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("job_id", Name),
    Column("reason", Text),
    Column("closed_at", Moment),
    CheckConstraint(
        "(state IN ('waiting', 'started')) = (closed_at IS NULL)", name="cron_slots_closed"
    ),
    Index("cron_slots_open", "name", "state", "slot", postgresql_where=text("closed_at IS NULL")),
    Index("cron_slots_history", "closed_at", postgresql_where=text("closed_at IS NOT NULL")),
)
