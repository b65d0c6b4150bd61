"""The tables of queues, bots, matches, quarantines and failure streaks."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    Sequence,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata

_NOW = text("taskqueues.now()")

# A queue that is removed and later created again has the same name and a new id.
queues = Table(
    "queues",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("name", Name, nullable=False, unique=True),
    Column("number", BigInteger, nullable=False),
    Column("dimensions", JSONB, nullable=False),
    # False until `update-bot-matches` has stored all of the queue's matches. Until then, readers
    # compare the queue with the bots directly.
    Column("scanned", Boolean, nullable=False, server_default=false()),
    Column("created_at", Moment, nullable=False, server_default=_NOW),
    Column("expires_at", Moment, nullable=False),
    # The resources that each of its jobs needs, in thousandths. They are in `dimensions` too.
    Column("resources", JSONB),
    Index("queues_expiry", "expires_at", "id"),
    Index("queues_unscanned", "id", postgresql_where=text("NOT scanned")),
)

# One row for each of a queue's flat sets. `scope` is the set's `id` pair if it names a bot, and
# otherwise its `pool` pair. `pairs` has its literal pairs, and `tests` its comparisons.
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
    Column("places", Integer),  # how many jobs it can run at once
    Column("devices", JSONB),  # its units, by the device's name
    # The queue for which the bot is reserving resources, because that queue's jobs do not fit now.
    Column("kept_for", Text),
    Column("created_at", Moment, nullable=False, server_default=_NOW),
    # Deliberately not indexed, so that its frequent updates need not touch the GIN index.
    Column("seen_at", Moment, nullable=False),
    Column("rescan_counter", BigInteger, nullable=False),
    Column("rescan_due_at", Moment),
    Column("rescan_reason", Text),
    Column("rescan_enqueued_at", Moment),
    Column("rescan_finished_at", Moment),
    # The bot is draining while this equals `owner`. So draining ends when a new worker takes the
    # id.
    Column("draining_owner", Text),
    # The release of taskqueues that its worker runs.
    Column("version", Text),
    Index("bots_pairs", "pairs", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
)

matches = Table(
    "matches",
    metadata,
    Column("bot_id", Name, ForeignKey(bots.c.id, ondelete="CASCADE"), primary_key=True),
    Column("queue_id", BigInteger, ForeignKey(queues.c.id, ondelete="CASCADE"), primary_key=True),
    Index("matches_queue", "queue_id"),
)

# This is not a column of `bots`, since a bot's row is deleted when its worker shuts down.
quarantines = Table(
    "quarantines",
    metadata,
    Column("bot_id", Name, primary_key=True),
    # Both are empty in the quarantine of a whole bot.
    Column("device", Name, primary_key=True, server_default=""),
    Column("unit", Name, primary_key=True, server_default=""),
    Column("reason", Text, nullable=False),
    Column("since", Moment, nullable=False, server_default=_NOW),
)


# See `probation/streaks.py`. The row of a whole bot has an empty device and unit.
streaks = Table(
    "streaks",
    metadata,
    Column("bot_id", Name, primary_key=True),
    Column("device", Name, primary_key=True),
    Column("unit", Name, primary_key=True),
    Column("node", Text, nullable=False),
    Column("failures", Integer, nullable=False),
    # The job ids, start times and durations of its latest failures, newest first. `seconds` has
    # only those of the latest streak. The other two go further back, since a job that has failed
    # here is no evidence against the next bot on which it fails.
    Column("jobs", ARRAY(Text), nullable=False),
    Column("starts", ARRAY(Moment), nullable=False),
    Column("seconds", ARRAY(Double), nullable=False),
    Column("queues", ARRAY(Text), nullable=False),
    Column("traits", ARRAY(Text), nullable=False),
    Column("cause", Text),
    Column("failed_at", Moment, nullable=False),
    # When the streak was last checked for a success. There was none between `failed_at` and then.
    Column("checked_at", Moment, nullable=False),
    # When `failures` last reached the setting `probation_after`, or 1970 if it never has.
    Column("full_at", Moment, nullable=False),
    Column("probation_since", Moment),
    # How many failed trials have counted against it, and when the next is due.
    Column("trials", Integer, nullable=False, server_default="0"),
    Column("trial_at", Moment),
)
