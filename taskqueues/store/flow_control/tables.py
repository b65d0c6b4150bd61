"""The tables of limits, fair shares and pauses. This package's docstring defines the terms."""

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
    # The task's `deadline` in seconds, for the jobs whose producer did not know it.
    Column("deadline", Double),
)


limits = Table(
    "limits",
    metadata,
    Column("name", Name, primary_key=True),
    # `declared` has the fields of the `Limit` in the code, and `overrides` those that an operator
    # has changed. The next three columns are the resulting values.
    Column("declared", JSONB, nullable=False),
    Column("overrides", JSONB, nullable=False),
    Column("concurrency", Integer),
    Column("per_second", Double),
    Column("most_tokens", Double),
    # Changes whenever the limit's rows in `key_limits` do, so that relays refresh their cache.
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


# Temporary pauses of limits. The key '' means the whole limit.
limit_pauses = Table(
    "limit_pauses",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("ends_at", Moment, nullable=False),
)


# The token count of each bucket, as of `counted_at`. Claims also lock these rows, so that only one
# claim at a time checks a bucket. If a bucket has no row, or `tokens` is NULL, it has all its
# tokens.
buckets = Table(
    "buckets",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("tokens", Double),
    Column("counted_at", Moment),
    Column("full_at", Moment),
)


# A running job has one permit for each of its limits. `lifecycle/again.py` and `lifecycle/end.py`
# delete them. A permit in a limit with `across_waits` stays until the job ends.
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
