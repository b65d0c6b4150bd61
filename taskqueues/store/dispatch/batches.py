"""How many of a task's jobs share a message: as a batch task declares, or as workers have timed."""

import json
from collections.abc import Mapping

from sqlalchemy import (
    Column,
    Double,
    SmallInteger,
    Table,
    Text,
    text,
)

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.db.sql import Sql
from taskqueues.model.batching import REPORT_SECONDS, Batching

# The size of pack for a row of `live_jobs`. A job that has been lost or turned away goes alone, so
# that the next time shows whether it was the cause. A pack that overruns gives its jobs back, but
# could not give back the place in a slice or the key that their claim has taken. And under a limit,
# each job of a pack would hold a permit while only one of them runs.
PACK_SIZE = """coalesce((
    SELECT CASE
        WHEN batch_size = 1 AND lost + setbacks > 0 THEN 1
        WHEN packing.wait IS NOT NULL THEN size
        WHEN slice IS NOT NULL THEN 1
        WHEN batch_size > 1 THEN least(batch_size, size)
        WHEN key_digest IS NULL AND strpos(flow, chr(10)) = 0 THEN size END
    FROM taskqueues.packing
    WHERE packing.task = live_jobs.task AND packing.queue = ANY(ARRAY['', live_jobs.queue])
        AND valid_until > taskqueues.now()
    ORDER BY packing.queue LIMIT 1), CASE WHEN slice IS NULL THEN batch_size ELSE 1 END)
"""

_DECLARE = text("""
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(:given) AS given (task text, size int, wait float8)),
    dropped AS (
        DELETE FROM taskqueues.packing
        WHERE task = ANY(:known) AND queue = '' AND task NOT IN (SELECT task FROM given))
    INSERT INTO taskqueues.packing SELECT task, '', size, wait, NULL, 'infinity' FROM given
    ON CONFLICT (task, queue) DO UPDATE SET size = excluded.size, wait = excluded.wait
""")
# The slowest worker decides. Only it can raise the size again, until its report lapses.
_REPORT = text(f"""SET LOCAL synchronous_commit = off;
    INSERT INTO taskqueues.packing AS old VALUES (
        :task, :queue, :size, NULL, :worker, taskqueues.now() + interval '{REPORT_SECONDS} seconds')
    ON CONFLICT (task, queue) DO UPDATE
    SET size = :size, worker = :worker, valid_until = excluded.valid_until
    WHERE :size <= old.size OR old.worker = :worker OR old.valid_until <= taskqueues.now()
""")
_IS_BATCHED = text("SELECT 1 FROM taskqueues.packing WHERE task = :task AND queue = ''")
_FORGET = text("""
    DELETE FROM taskqueues.packing WHERE (task, queue) IN (
        SELECT task, queue FROM taskqueues.packing
        WHERE valid_until < taskqueues.now() FOR UPDATE SKIP LOCKED)
""")


def declare(sql: Sql, by_task: Mapping[str, Batching | None]) -> None:
    given = [{"task": task, **each._asdict()} for task, each in by_task.items() if each]
    sql.execute(_DECLARE, given=json.dumps(given), known=list(by_task))


def is_batched(sql: Sql, task: str) -> bool:
    return bool(sql.execute(_IS_BATCHED, task=task))


def report(sql: Sql, task: str, queue: str, worker: str, size: int) -> None:
    sql.execute(_REPORT, task=task, queue=queue, worker=worker, size=size)


def forget_old(sql: Sql) -> None:
    sql.execute(_FORGET)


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
