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
    ForeignKey,
    Identity,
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
    # The second condition keeps the planner from walking all of it to find one job's wait.
    Index(
        "saved_waits",
        "target",
        "job_id",
        postgresql_where=text("ended_at IS NULL AND target IS NOT NULL"),
    ),
)

events = Table(
    "events",
    metadata,
    Column("name", Name, primary_key=True),
    Column("value", Text, nullable=False),
    Column("emitted_at", Moment, nullable=False),
    # Only the jobs that have all of these get it. The gateway sets them from its token.
    Column("tags", JSONB, primary_key=True, server_default="{}"),
    Index("events_emitted", "emitted_at"),
)

# The columns after `digest` are the fields of `model.grants.Grant`.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Name, primary_key=True),
    Column("digest", Name, nullable=False, unique=True),
    Column("tasks", ARRAY(Text), nullable=False),
    Column("pools", ARRAY(Text), nullable=False),
    Column("tags", JSONB, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
)

# Each asks a relay to make the jobs due that wait for `target`. See `functions/wakeups.py`.
wakeups = Table(
    "wakeups",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("target", Name, nullable=False),
    # The jobs up to this id have been woken already.
    Column("after_job_id", Name, nullable=False, server_default=""),
)

# Results that have no job: plain Celery messages, saved groups, steps that a failure cut off.
results = Table(
    "results",
    metadata,
    Column("id", Name, primary_key=True),
    Column("status", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("stored_at", Moment, nullable=False),
    # For a step that was cut off: the job or the chord whose failure did that.
    Column("cause_id", Name),
    Index("results_stored", "stored_at"),
)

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


# What the tasks declare. `limits` maps each of a task's limits to its `per` tag, or to ''.
task_rules = Table(
    "task_rules",
    metadata,
    Column("task", Name, primary_key=True),
    Column("fair_by", Text),
    Column("limits", JSONB, nullable=False),
)

# How many of a task's jobs go into one message. A batch task has one lasting row, with the queue ''
# and a `wait`. For another task, a worker that has timed it writes a row for its queue.
packing = Table(
    "packing",
    metadata,
    Column("task", Name, primary_key=True),
    Column("queue", Name, primary_key=True),
    Column("size", SmallInteger, nullable=False),
    Column("wait", Double),
    Column("worker", Text),
    Column("valid_until", Moment, nullable=False),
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
    # What a relay that is alive fails at.
    Column("trouble", Text),
    # A worker's node name, and the tasks that it knows.
    Column("node", Text),
    Column("tasks", ARRAY(Text)),
    Column("version", Text),
)
