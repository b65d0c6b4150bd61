"""The tables of chords and workflows."""

from sqlalchemy import (
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from taskqueues.db.schema import Moment, Name, metadata

# `chords.py` tells how these three work together.
chords = Table(
    "chords",
    metadata,
    Column("id", Name, primary_key=True),
    Column("group_id", Name, nullable=False),
    Column("body_id", Name),
    # Celery's signature, as JSON.
    Column("body", Text, nullable=False),
    # If the header holds groups: its members' positions, in lists as the body is to get them.
    Column("nesting", Text),
    # The ids of the body's tasks, and of those that are chained after it.
    Column("step_ids", ARRAY(Text), nullable=False),
    # How many of its counters have not reached zero.
    Column("waiting", Integer, nullable=False),
    # Whether the body was started, or else failed.
    Column("started", Boolean),
    Column("closed_at", Moment),
    CheckConstraint("(started IS NULL) = (closed_at IS NULL)", name="chords_closed"),
    Index("chords_group", "group_id"),
    Index("chords_body", "body_id"),
    Index("chords_closing", "started", "closed_at", postgresql_where=text("closed_at IS NOT NULL")),
)


chord_counters = Table(
    "chord_counters",
    metadata,
    Column("chord_id", Name, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("waiting", Integer, nullable=False),
)


chord_parts = Table(
    "chord_parts",
    metadata,
    Column("chord_id", Name, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("member_id", Name, nullable=False),
    Column("counter", Integer, nullable=False),
    Column("done", Boolean, nullable=False),
    Index("chord_parts_member", "member_id"),
)


workflows = Table(
    "workflows",
    metadata,
    Column("id", Name, primary_key=True),
    # As `messages/canvases.py` writes it.
    Column("shape", Text, nullable=False),
    # When it was made, or when pruning last found one of its jobs.
    Column("checked_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
    # The job that called it, or the workflow of the job that it replaced.
    Column("parent_id", Name),
    Index("workflows_checked", "checked_at"),
    Index("workflows_parent", "parent_id", postgresql_where=text("parent_id IS NOT NULL")),
)


# The ids by which a workflow is found. A step that has not been reached has no job yet.
steps = Table(
    "steps",
    metadata,
    Column("id", Name, primary_key=True),
    Column("workflow_id", Name, nullable=False),
    Column("reached", Boolean, nullable=False),
    Column("cancelled", Boolean, nullable=False, server_default=false()),
    Index("steps_workflow", "workflow_id"),
)
