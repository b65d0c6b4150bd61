"""The outbox's tables. `docs/architecture.md` tells how a row moves through them."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    Sequence,
    SmallInteger,
    Table,
    Text,
    Uuid,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata

tickets = Sequence("tickets", metadata=metadata, schema=metadata.schema)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name, nullable=False),
    Column("state", Name, nullable=False, server_default="pending"),
    # Celery's message: its headers and properties, and its body. Both are JSON, but not `jsonb`,
    # which cannot hold NUL.
    Column("envelope", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("key_digest", Name),
    # A system task's name and arguments, as JSON, to enqueue when the job ends in any state.
    Column("on_end", Text),
    # A queue and a priority make a lane. The queue is '' while a job waits to be given a slice.
    Column("queue", Name, nullable=False),
    Column("priority", SmallInteger, nullable=False),
    # What only the router understands. `slice` is NULL without slices, and -1 before the first.
    Column("route", JSONB),
    Column("slice", SmallInteger),
    # How many jobs of its task may share a message.
    Column("batch_size", SmallInteger, nullable=False, server_default=text("1")),
    # A message counts only while it carries the row's ticket. Tickets also order equal due times.
    Column("ticket", BigInteger, nullable=False, server_default=tickets.next_value()),
    Column("due_at", Moment, nullable=False),
    Column("expires_at", Moment),
    # When the relay must next decide on a waiting job: it expires, or its slice does.
    Column("review_at", Moment),
    Column("queued_at", Moment),
    Column("resends", Integer, nullable=False, server_default="0"),
    Column("unknown_since", Moment),
    # An operator has retried the job, which overrules the revocations that workers remember.
    Column("revived", Boolean, nullable=False, server_default=false()),
    # The lease. Its end is in no index, so that a heartbeat is a heap-only update.
    Column("token", Uuid),
    Column("lease_expires_at", Moment),
    Column("worker", Text),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("lost", Integer, nullable=False, server_default="0"),
    # What `AsyncResult` reads: Celery's state, and its result record as JSON.
    Column("status", Text),
    Column("result", Text),
    Column("error", Text),
    Column("created_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
    Column("started_at", Moment),
    Column("ended_at", Moment),
    CheckConstraint(
        """CASE
        WHEN state IN ('pending', 'queued') THEN ended_at IS NULL AND token IS NULL
        WHEN state = 'running'
            THEN ended_at IS NULL AND token IS NOT NULL AND lease_expires_at IS NOT NULL
        ELSE ended_at IS NOT NULL
            AND state IN ('succeeded', 'failed', 'expired', 'no_resource', 'cancelled') END""",
        name="jobs_state",
    ),
    CheckConstraint(
        "state IN ('pending', 'queued') OR (key_digest IS NULL AND review_at IS NULL)",
        name="jobs_waiting_only",
    ),
    CheckConstraint("priority BETWEEN 0 AND 9", name="jobs_priority"),
    Index(
        "jobs_pending",
        *("queue", "priority", "due_at", "ticket"),
        postgresql_where=text("state = 'pending'"),
    ),
    Index(
        "jobs_queued", "queue", "priority", "queued_at", postgresql_where=text("state = 'queued'")
    ),
    Index("jobs_running", "queue", postgresql_where=text("state = 'running'")),
    Index("jobs_ended", "state", "ended_at", postgresql_where=text("ended_at IS NOT NULL")),
    Index("jobs_review", "review_at", postgresql_where=text("review_at IS NOT NULL")),
    Index("jobs_key", "key_digest", unique=True, postgresql_where=text("key_digest IS NOT NULL")),
)

# Results that have no job: plain Celery messages, saved groups, steps that a failure cut off.
results = Table(
    "results",
    metadata,
    Column("id", Name, primary_key=True),
    Column("status", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("stored_at", Moment, nullable=False),
    Index("results_stored", "stored_at"),
)

# The results that a chord waits for. `chord_id` is the job that joins them.
chord_members = Table(
    "chord_members",
    metadata,
    Column("chord_id", Name, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("member_id", Name, primary_key=True),
    Index("chord_members_member", "member_id"),
)

# The relays, beats and workers that have reported lately. `queues` are those without dimensions.
presence = Table(
    "presence",
    metadata,
    Column("role", Name, primary_key=True),
    Column("host", Name, primary_key=True),
    Column("pid", Integer, primary_key=True),
    Column("queues", ARRAY(Text), nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("alive_until", Moment, nullable=False),
)
