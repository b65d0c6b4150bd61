"""The tables of chords and workflows."""

from sqlalchemy import (
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from taskqueues.db.schema import Moment, Name, metadata

# `chords.py` explains how `chords`, `chord_counters` and `chord_parts` work together.
chords = Table(
    "chords",
    metadata,
    Column("id", Name, primary_key=True),
    Column("group_id", Name, nullable=False),
    Column("body_id", Name),
    # The body's Celery signature, as JSON.
    Column("body", Text, nullable=False),
    # If the header contains groups: JSON that says how to nest the members' results for the body.
    # For example, [0, [1, 2]] puts the results of members 1 and 2 in an inner list.
    Column("nesting", Text),
    # The ids of the body's tasks, and of those that are chained after it.
    Column("step_ids", ARRAY(Text), nullable=False),
    # How many of the chord's counters have not reached zero.
    Column("waiting", Integer, nullable=False),
    # NULL while the chord is open. Then true if the body was sent, and false if the chord failed.
    Column("started", Boolean),
    Column("closed_at", Moment),
    # Only for a call: whether its first failure ends it, and the error with which it has ended
    # before all of its members had, as a result record.
    Column("fails_fast", Boolean, nullable=False, server_default=false()),
    Column("error", Text),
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
    # The workflow's structure as JSON, as `model/messages/canvases.py` writes it.
    Column("shape", Text, nullable=False),
    # Pruning looks at the workflow once `keep_succeeded_seconds` have passed since this time.
    Column("checked_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
    # The job that started this workflow with `job.call`. For a canvas with which a job has replaced
    # itself: that job's workflow, or the job if it was in none.
    Column("parent_id", Name),
    # Its `deadline` in seconds, or its call's timeout, and when that passes. See `deadlines.py`.
    Column("deadline", Double),
    Column("stop_at", Moment),
    Index("workflows_stop", "stop_at", postgresql_where=text("stop_at IS NOT NULL")),
    Index("workflows_checked", "checked_at"),
    Index("workflows_parent", "parent_id", postgresql_where=text("parent_id IS NOT NULL")),
)


# Maps the ids of a workflow's tasks and groups to the workflow. A step that has not been reached
# has no job yet.
steps = Table(
    "steps",
    metadata,
    Column("id", Name, primary_key=True),
    Column("workflow_id", Name, nullable=False),
    Column("reached", Boolean, nullable=False),
    Column("cancelled", Boolean, nullable=False, server_default=false()),
    Column("cancel_reason", Text),
    Index("steps_workflow", "workflow_id"),
)
