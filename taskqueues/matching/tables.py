"""The tables of queues, bots and matches."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Identity,
    Index,
    Sequence,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata

_NOW = text("taskqueues.now()")

# A queue that is tidied and made again has the same name and a new id.
queues = Table(
    "queues",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("name", Name, nullable=False, unique=True),
    Column("number", BigInteger, nullable=False),
    Column("dimensions", JSONB, nullable=False),
    # Until `update-bot-matches` has finished with it, readers compare it with bots directly.
    Column("scanned", Boolean, nullable=False, server_default=false()),
    Column("created_at", Moment, nullable=False, server_default=_NOW),
    Column("expires_at", Moment, nullable=False),
    # What each of its jobs holds, in thousandths. `dimensions` says the same.
    Column("resources", JSONB),
    Index("queues_expiry", "expires_at", "id"),
    Index("queues_unscanned", "id", postgresql_where=text("NOT scanned")),
)

# One row for each OR expansion, filed under the bot that it names, or else under its pool.
queue_sets = Table(
    "queue_sets",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("queue_id", BigInteger, ForeignKey(queues.c.id, ondelete="CASCADE"), nullable=False),
    Column("scope", Name, nullable=False),
    Column("pairs", ARRAY(Name), nullable=False),
    Column("tests", ARRAY(Name)),
    Index("queue_sets_queue", "queue_id"),
    Index("queue_sets_scope", "scope", "id"),
)

# One sequence for all bots, so that a bot that is removed and returns never repeats a counter.
rescan_counters = Sequence("rescan_counters", metadata=metadata, schema=metadata.schema)

bots = Table(
    "bots",
    metadata,
    Column("id", Name, primary_key=True),
    Column("pairs", ARRAY(Name), nullable=False),
    Column("digest", Name, nullable=False),
    # The worker process that last took this id.
    Column("owner", Text),
    Column("node", Text),  # its Celery node name
    Column("tasks", ARRAY(Text)),  # the tasks that it knows
    # The queue whose jobs do not fit on it now, and for which it keeps resources free.
    Column("kept_for", Text),
    Column("created_at", Moment, nullable=False, server_default=_NOW),
    # In no index, so that updating it leaves the GIN index alone.
    Column("seen_at", Moment, nullable=False),
    Column("rescan_counter", BigInteger, nullable=False),
    Column("rescan_due_at", Moment),
    Column("rescan_reason", Text),
    Column("rescan_enqueued_at", Moment),
    Column("rescan_finished_at", Moment),
    # The bot is draining while this is its owner, so a worker that takes the id over is not.
    Column("draining_owner", Text),
    Index("bots_pairs", "pairs", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
)

matches = Table(
    "matches",
    metadata,
    Column("bot_id", Name, ForeignKey(bots.c.id, ondelete="CASCADE"), primary_key=True),
    Column("queue_id", BigInteger, ForeignKey(queues.c.id, ondelete="CASCADE"), primary_key=True),
    Index("matches_queue", "queue_id"),
)

# Apart from `bots`, whose row goes when a worker shuts down.
quarantines = Table(
    "quarantines",
    metadata,
    Column("bot_id", Name, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("since", Moment, nullable=False, server_default=_NOW),
)
