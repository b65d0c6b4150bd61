"""The tables of limits, fair shares and pauses."""

from sqlalchemy import (
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from taskqueues.db.schema import Moment, Name, metadata

# What the tasks declare. `limits` maps each of a task's limits to its `per` tag, or to ''.
task_rules = Table(
    "task_rules",
    metadata,
    Column("task", Name, primary_key=True),
    Column("fair_by", Text),
    Column("limits", JSONB, nullable=False),
)


limits = Table(
    "limits",
    metadata,
    Column("name", Name, primary_key=True),
    # Fields of `Limit`. The last three columns follow from these two.
    Column("declared", JSONB, nullable=False),
    Column("overrides", JSONB, nullable=False),
    Column("concurrency", Integer),
    Column("per_second", Double),
    Column("most_tokens", Double),
    # It changes with any of the limit's rows in `key_limits`, which relays keep in memory.
    Column("keys_version", Uuid),
)


# An override for one value of a limit's `per` tag. The last three columns are the values in force.
key_limits = Table(
    "key_limits",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("overrides", JSONB, nullable=False),
    Column("concurrency", Integer),
    Column("per_second", Double),
    Column("most_tokens", Double),
)


# The key '' stands for the whole limit.
limit_pauses = Table(
    "limit_pauses",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("ends_at", Moment, nullable=False),
)


# Claims lock these rows. A bucket that has none, or no `tokens`, is full.
buckets = Table(
    "buckets",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("tokens", Double),
    Column("counted_at", Moment),
    Column("full_at", Moment),
)


# A running job has one for each of its limits. `again.py` and `end.py` delete them.
permits = Table(
    "permits",
    metadata,
    Column("job_id", Name, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("key", Name, nullable=False),
    Index("permits_bucket", "name", "key"),
)


pauses = Table(
    "pauses",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name),
    Column("queue", Name),
    Column("dimensions", JSONB),
    Column("tags", JSONB),
    Column("paused_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
)
