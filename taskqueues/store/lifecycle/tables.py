"""The jobs' tables.

A job is a row of `payloads`, and either one of `live_jobs` or one of `ended_jobs`. Its changes of
state touch only the narrow live row, so they cost the same however large its arguments are.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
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
from sqlalchemy.dialects.postgresql import JSONB

from taskqueues.db.schema import Moment, Name, metadata

generations = Sequence("generations", metadata=metadata, schema=metadata.schema)

# What the producer said. Only a retry replaces it.
payloads = Table(
    "payloads",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name, nullable=False),
    # Celery's message: its headers and properties, and its body. Both are JSON, but not `jsonb`,
    # which cannot hold NUL.
    Column("envelope", Text, nullable=False),
    Column("body", Text, nullable=False),
    # A system task's name and arguments, as JSON, to enqueue when the job ends in any state.
    Column("on_end", Text),
    Column("priority", SmallInteger, nullable=False),
    Column("batch_size", SmallInteger, nullable=False, server_default=text("1")),
    # Its dimensions or slices, as `matching/routes.py` writes them.
    Column("route", JSONB),
    Column("created_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
    Column("tags", JSONB),
    # NULL stands for 1.
    Column("weight", Double),
    # Unlike `key_digest` in `live_jobs`, it stays for as long as the job is kept.
    Column("idempotency_digest", Name),
    Index(
        "payloads_idempotency",
        "idempotency_digest",
        unique=True,
        postgresql_where=text("idempotency_digest IS NOT NULL"),
    ),
    Index(
        "payloads_tags",
        "tags",
        postgresql_using="gin",
        postgresql_ops={"tags": "jsonb_path_ops"},
        postgresql_where=text("tags IS NOT NULL"),
    ),
)

# The state is not stored: a job is running if it has a token, else queued if it has `queued_at`,
# else pending. No index holds the token or the lease, so a claim usually writes to no index.
live_jobs = Table(
    "live_jobs",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name, nullable=False),
    Column("key_digest", Name),
    # A queue and a priority make a lane. The queue is '' while a job waits to be given a slice.
    Column("queue", Name, nullable=False),
    Column("priority", SmallInteger, nullable=False),
    # The part of its lane in which it waits; see `flows.py`.
    Column("flow", Name, nullable=False, server_default="~"),
    # Only a bot that matches the queue may claim it.
    Column("routed", Boolean, nullable=False),
    # NULL without slices, and -1 before the first.
    Column("slice", SmallInteger),
    # How many jobs of its task may share a message. While it runs, 1 if it came alone.
    Column("batch_size", SmallInteger, nullable=False),
    Column("bytes", Integer, nullable=False),
    # A message counts only while it carries this number, which also orders equal due times.
    Column("generation", BigInteger, nullable=False, server_default=generations.next_value()),
    Column("due_at", Moment, nullable=False),
    # The end of a back-off. The job is not published before this, but keeps its place in its lane.
    Column("resume_at", Moment),
    # While it is queued: its message is not in Redis but is not lost either, until this time.
    Column("held_until", Moment),
    Column("expires_at", Moment),
    # When a relay must next decide on a waiting job: it expires, or it needs its next slice.
    Column("deadline_at", Moment),
    Column("queued_at", Moment),
    Column("resends", Integer, nullable=False, server_default="0"),
    # Since when the workers that got it have lacked its task.
    Column("unknown_since", Moment),
    # A worker came for it after its reservation had lapsed, and its limits had no room. Its next
    # reservation does not lapse.
    Column("refused", Boolean, nullable=False, server_default=false()),
    # While it is queued: the list in Redis that has its message, if that is not its queue's.
    Column("detour", Text),
    # The number of an attempt whose bot it need not avoid: it only polled, or has waited in vain.
    Column("detour_spent", Integer),
    # An operator has retried the job, so workers ignore an earlier `revoke_by_stamped_headers`.
    Column("revived", Boolean, nullable=False, server_default=false()),
    Column("token", Uuid),
    Column("lease_expires_at", Moment),
    # A heartbeat has seen it run. That moves a long job out of the part of `live_jobs_sent` in
    # which relays count messages.
    Column("renewed", Boolean, nullable=False, server_default=false()),
    # Its worker was asked to shut down, so a lapse of this lease is not the job's doing.
    Column("worker_stopping", Boolean, nullable=False, server_default=false()),
    # The gateway has claimed it, and the remote worker has yet to renew the lease. The gateway's
    # answer may have been lost, so a lapse of this lease is not the job's doing either.
    Column("unconfirmed", Boolean, nullable=False, server_default=false()),
    Column("worker", Text),
    # The units that its latest attempt was given, by the device's name.
    Column("devices", JSONB),
    # Its task's own `max_lost_deliveries`. The claim writes it, since a relay may lack the task.
    Column("max_lost", Integer),
    Column("started_at", Moment),
    Column("attempts", Integer, nullable=False, server_default="0"),
    # Deliveries that count against it, and those that came to nothing and do not.
    Column("lost", Integer, nullable=False, server_default="0"),
    Column("setbacks", Integer, nullable=False, server_default="0"),
    # What `AsyncResult` reads: Celery's state, and its result record as JSON.
    Column("status", Text),
    Column("result", Text),
    Column("error", Text),
    CheckConstraint(
        """CASE WHEN token IS NULL THEN lease_expires_at IS NULL AND NOT renewed
        ELSE num_nulls(lease_expires_at, queued_at) + num_nonnulls(key_digest, deadline_at) = 0
        END""",
        name="live_jobs_lease",
    ),
    Index(
        "live_jobs_pending",
        *("queue", "priority", "flow", "due_at", "generation"),
        postgresql_where=text("queued_at IS NULL"),
    ),
    Index(
        "live_jobs_sent",
        *("renewed", "queue", "priority", "queued_at"),
        postgresql_where=text("queued_at IS NOT NULL"),
    ),
    Index("live_jobs_detour", "detour", postgresql_where=text("detour IS NOT NULL")),
    Index("live_jobs_deadline", "deadline_at", postgresql_where=text("deadline_at IS NOT NULL")),
    Index(
        "live_jobs_key", "key_digest", unique=True, postgresql_where=text("key_digest IS NOT NULL")
    ),
)

ended_jobs = Table(
    "ended_jobs",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name, nullable=False),
    Column("state", Name, nullable=False),
    Column("queue", Name, nullable=False),
    Column("slice", SmallInteger),
    Column("due_at", Moment, nullable=False),
    Column("expires_at", Moment),
    Column("attempts", Integer, nullable=False),
    Column("lost", Integer, nullable=False),
    # The attempt that ended the job is recorded here and not in `attempts`, so a job that succeeds
    # at once writes nothing more. `outcome` is NULL if the job was waiting when it ended.
    Column("outcome", Text),
    Column("worker", Text),
    Column("started_at", Moment),
    Column("ended_at", Moment, nullable=False),
    Column("attempt_token", Uuid),
    Column("devices", JSONB),
    # The lease of a cancelled job whose run has not stopped yet. Such a job is shown as stopping.
    Column("runs_until", Moment),
    # Kept for a cancelled job that may run on to its end, so that its worker does not kill it.
    Column("token", Uuid),
    Column("status", Text),
    Column("result", Text),
    Column("error", Text),
    # The piece of `error` that like failures share.
    Column("cause", Name),
    CheckConstraint(
        "state = ANY('{succeeded,failed,expired,no_resource,cancelled}')", name="ended_jobs_state"
    ),
    Index("ended_jobs_time", "state", "ended_at"),
    Index("ended_jobs_stopping", "runs_until", postgresql_where=text("runs_until IS NOT NULL")),
)

# The attempts after which a job went on.
attempts = Table(
    "attempts",
    metadata,
    Column("job_id", Name, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("error", Text),
    Column("token", Uuid),
    Column("devices", JSONB),
)
