"""The tables for workflows that are written as functions: saved parts, events and wake-ups."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    Table,
    Text,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.store.lifecycle.tables import payloads

# What a job has saved for its later attempts. The columns are the fields of `model.saved.Saved`.
saved = Table(
    "saved",
    metadata,
    Column("job_id", Name, ForeignKey(payloads.c.id, ondelete="CASCADE"), primary_key=True),
    Column("name", Name, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("value", Text),
    Column("target", Name),
    Column("ends_by", Moment),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("number", Integer, nullable=False, server_default="0"),
    Column("error", Text),
    Column("is_awaited", Boolean, nullable=False, server_default=true()),
)


# The targets of the waits that are not over, so that a relay can find the jobs to wake.
awaited = Table(
    "awaited",
    metadata,
    Column("job_id", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("target", Name, primary_key=True),
    ForeignKeyConstraint(["job_id", "name"], [saved.c.job_id, saved.c.name], ondelete="CASCADE"),
    Index("awaited_target", "target", "job_id"),
)


# The events that were sent to one job, until it receives them. There is no foreign key, since the
# job may be a step that its workflow has not reached.
job_events = Table(
    "job_events",
    metadata,
    Column("job_id", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("number", BigInteger, Identity(always=True), primary_key=True),
    Column("value", Text, nullable=False),
    Column("emitted_at", Moment, nullable=False),
)


# The events that are for every job.
events = Table(
    "events",
    metadata,
    Column("name", Name, primary_key=True),
    Column("value", Text, nullable=False),
    Column("emitted_at", Moment, nullable=False),
    # For an event that came through the gateway: only the jobs that its token can see receive it.
    # They have all of the tags, and a task that is LIKE one of `tasks`.
    Column("tags", JSONB, primary_key=True, server_default="{}"),
    Column("sender", Name, primary_key=True, server_default=""),
    Column("tasks", ARRAY(Text)),
    Index("events_emitted", "emitted_at"),
)


# Each row asks a relay to wake the jobs that wait for `target`. See `wakeups.py`.
wakeups = Table(
    "wakeups",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("target", Name, nullable=False),
    # The jobs up to this id have been woken already.
    Column("after_job_id", Name, nullable=False, server_default=""),
    # If this is set, only that job is woken.
    Column("job_id", Name),
)
