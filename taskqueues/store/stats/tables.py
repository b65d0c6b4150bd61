"""The tables of the history."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Numeric, Table, Text, true

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.model.parsing.durations import DAY

MINUTE, HOUR = 60, 3600
# For how many seconds the rows of each step are kept. So six hours can be compared with the day
# before by the minute, a week with the week before by the hour, and a month by the day.
KEPT = {MINUTE: 31 * HOUR, HOUR: 16 * DAY, DAY: 70 * DAY}
KINDS = ("task", "queue", "pool")

# What has ended in the `step` seconds from `starts_at`, for one task, queue or pool.
stats = Table(
    "stats",
    metadata,
    Column("kind", Name, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("starts_at", Moment, primary_key=True),
    Column("name", Name, primary_key=True),
    # The dimensions of a queue that has some.
    Column("label", Text),
    # Jobs. `expired` includes those that ended for lack of a worker.
    Column("succeeded", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("expired", BigInteger, nullable=False),
    # Attempts that raised or were lost, and after which the job went on.
    Column("retried", BigInteger, nullable=False),
    # The seconds for which attempts have taken up a place in a worker.
    Column("busy", Double, nullable=False),
    # The attempts' waits and run times. See `model/histogram.py`.
    Column("waits", Numeric, nullable=False),
    Column("runs", Numeric, nullable=False),
    Column("longest_wait", Double, nullable=False),
    Column("longest_run", Double, nullable=False),
    # The most due jobs that were seen waiting, and the longest that one of those had waited.
    Column("backlog", BigInteger, nullable=False),
    Column("oldest_wait", Double, nullable=False),
)

# Its one row says up to when attempts have been added.
stats_cursor = Table(
    "stats_cursor",
    metadata,
    Column("is_only", Boolean, primary_key=True, server_default=true()),
    Column("recorded_until", Moment, nullable=False),
)
