"""The jobs' tables.

A job has one row in `payloads`, and one in either `live_jobs` or `ended_jobs`. A change of state
touches only the small row in `live_jobs`, so its cost does not depend on the size of the arguments.

A live job has a *generation*, a number from a global sequence. Each message carries the generation
that its job had when it was published. When a job is rescheduled or moved it gets a new generation,
and its older messages are *dead*: a worker that receives one cannot claim the job.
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

# The call as the producer made it. It is rewritten only by a retry, by `self.replace` and by
# `on_key="replace"`.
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
    # Unused, as is its namesake in `live_jobs`. The view `jobs` depends on both.
    Column("batch_size", SmallInteger, nullable=False, server_default=text("1")),
    # The job's dimensions or slices, as `matching/routes.py` writes them.
    Column("route", JSONB),
    Column("created_at", Moment, nullable=False, server_default=text("taskqueues.now()")),
    Column("tags", JSONB),
    # The job's weight in fair sharing. NULL means 1.
    Column("weight", Double),
    # A hash of the task and the `idempotency_key`. It stays until the job is pruned, whereas
    # `live_jobs.key_digest` is cleared when the job starts.
    Column("idempotency_digest", Name),
    # The job's `deadline` in seconds, and when it passes. See `workflows/deadlines.py`.
    Column("deadline", Double),
    Column("stop_at", Moment),
    # If `self.replace` has given this id to another task: the task that was enqueued under it.
    Column("first_task", Name),
    Index("payloads_stop", "stop_at", postgresql_where=text("stop_at IS NOT NULL")),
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

# The state is not stored. A job is running if it has a `token`. Otherwise it is queued if it has a
# `queued_at`, and pending if not. No index contains the token or the lease, so a claim usually
# updates no index.
live_jobs = Table(
    "live_jobs",
    metadata,
    Column("id", Name, primary_key=True),
    Column("task", Name, nullable=False),
    # A hash of the task and the `key`, which merges repeated calls. The claim clears it.
    Column("key_digest", Name),
    # The same hash, from when the job no longer merges calls. It, or `behind_id`, can make the job
    # wait for another, and `is_behind` says that a claim has found it so. See `behind.sql`.
    Column("order_key", Name),
    Column("behind_id", Name),
    Column("is_behind", Boolean, nullable=False, server_default=false()),
    # The queue is '' while the job waits for a relay to place it in a slice.
    Column("queue", Name, nullable=False),
    Column("priority", SmallInteger, nullable=False),
    # Encodes the pause, or the fair share and the limits, that apply to the job. See
    # `flow_control/flows.py`.
    Column("flow", Name, nullable=False, server_default="~"),
    # True if the job has dimensions or slices. Only a bot that matches its queue may claim it.
    Column("routed", Boolean, nullable=False),
    # The index of the job's current slice. It is -1 before the first, and NULL without slices.
    Column("slice", SmallInteger),
    Column("batch_size", SmallInteger, nullable=False, server_default=text("1")),
    # How many attempts in a row have been lost, whoever was at fault. Such a job is kept apart from
    # others, so that a later loss shows whether it is the cause. See `model/batching.py`.
    Column("losses", Integer, nullable=False, server_default="0"),
    Column("bytes", Integer, nullable=False),
    # See the module's docstring. It also breaks ties between jobs that have the same due time.
    Column("generation", BigInteger, nullable=False, server_default=generations.next_value()),
    Column("due_at", Moment, nullable=False),
    # The end of a backoff. The job is not published before this time, but `due_at` still decides
    # its position in the queue.
    Column("resume_at", Moment),
    # A worker is holding the queued job's ticket until this time, for Celery's `rate_limit`. The
    # ticket is not in Redis, but must not be treated as lost.
    Column("held_until", Moment),
    # The queued job has no ticket yet. It waits until this time for others to fill its batch.
    Column("gathers_until", Moment),
    Column("expires_at", Moment),
    # When a relay must next act on the waiting job, to expire it or to move it to its next slice.
    Column("deadline_at", Moment),
    Column("queued_at", Moment),
    # How often the job has been republished because its message had vanished from Redis.
    Column("resends", Integer, nullable=False, server_default="0"),
    # When a worker first returned the job because it did not have the task.
    Column("unknown_since", Moment),
    # True if a claim failed because the job's reservation had expired and its limits were full. The
    # job's next reservation then does not expire. See `flow_control/allowance.py`.
    Column("refused", Boolean, nullable=False, server_default=false()),
    # The Redis list that has the queued job's message, if it is not the queue's own list. See
    # `model/detours.py`.
    Column("detour", Text),
    # After a failed attempt, a job normally avoids that attempt's bot. If this equals `attempts`,
    # it does not: the task only retried in order to poll, or has waited too long for another bot.
    Column("detour_spent", Integer),
    # An operator has retried the job, so workers ignore an earlier `revoke_by_stamped_headers`.
    Column("revived", Boolean, nullable=False, server_default=false()),
    # True if the job's last attempt was suspended. Its next one is no start for a rate limit.
    Column("is_waking", Boolean, nullable=False, server_default=false()),
    Column("token", Uuid),
    Column("lease_expires_at", Moment),
    # True once a heartbeat has renewed the lease. It is the first column of `live_jobs_sent`, so
    # relays that count queued jobs in that index do not have to read past long-running ones.
    Column("renewed", Boolean, nullable=False, server_default=false()),
    # True if the worker is shutting down. An expired lease then does not count against the job.
    Column("worker_stopping", Boolean, nullable=False, server_default=false()),
    # True from a claim by the gateway until the remote worker first renews the lease. The gateway's
    # response may have been lost, so an expired lease does not count against the job.
    Column("unconfirmed", Boolean, nullable=False, server_default=false()),
    # True if the running job was claimed together with others, and may not have begun. If it is
    # given back, it regains the key and the deadline that the claim cleared. See `give_back.py`.
    Column("in_company", Boolean, nullable=False, server_default=false()),
    # True if the running job is in an asyncio pool, where any other job can kill its process.
    Column("shares_process", Boolean, nullable=False, server_default=false()),
    Column("deadline_before_claim", Moment),
    Column("worker", Text),
    # The device units that the latest attempt was given, such as {"gpu": ["0"]}.
    Column("devices", JSONB),
    # The task's own `max_lost_deliveries`. The worker writes it in the claim, because the relay
    # that needs it may not have the task.
    Column("max_lost", Integer),
    Column("started_at", Moment),
    Column("attempts", Integer, nullable=False, server_default="0"),
    # Failed deliveries that count against the job, and those that do not. See `costs.py`.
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
    Index("live_jobs_order", "order_key", postgresql_where=text("order_key IS NOT NULL")),
    Index("live_jobs_detour", "detour", postgresql_where=text("detour IS NOT NULL")),
    Index(
        "live_jobs_gathering",
        *("queue", "priority", "task", "gathers_until"),
        postgresql_where=text("gathers_until IS NOT NULL"),
    ),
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
    # The lease of a job that was ended while its task ran. Such a job is shown as stopping.
    Column("runs_until", Moment),
    # Set if the job was cancelled without `terminate`. It tells the worker to let the task finish.
    Column("token", Uuid),
    Column("status", Text),
    Column("result", Text),
    Column("error", Text),
    # The start of the exception's message, by which similar failures are grouped. See `cause_in` in
    # `model/text.py`.
    Column("cause", Name),
    # A job that ended without success keeps its key, until a later job with that key reaches a
    # worker. It then gets that job's id instead, and can no longer be retried.
    Column("order_key", Name),
    Column("superseded_by", Name),
    CheckConstraint(
        "state = ANY('{succeeded,failed,expired,no_resource,cancelled}')", name="ended_jobs_state"
    ),
    Index("ended_jobs_order", "order_key", postgresql_where=text("order_key IS NOT NULL")),
    Index("ended_jobs_time", "state", "ended_at"),
    Index("ended_jobs_stopping", "runs_until", postgresql_where=text("runs_until IS NOT NULL")),
)

# Past attempts that did not end their job. See `history.py`.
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
    # The job's task, queue and due time at this attempt. They are NULL in rows from before 0.4.0.
    Column("task", Name),
    Column("queue", Name),
    Column("due_at", Moment),
    Index("attempts_time", "ended_at"),
)
