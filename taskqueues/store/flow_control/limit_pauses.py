"""Pausing a limit for some time, as after an HTTP 429, so that none of its jobs starts.

A pause applies to one value of the limit's `per` tag, or to the whole limit if the key is ''.
"""

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.store.flow_control.flows import PERMIT_FREED, Bucket
from taskqueues.store.lifecycle.transitions import PUT_BACK

# This also makes the limit's published jobs pending again. Otherwise a bot might keep resources
# free for jobs that cannot start.
_PAUSE = text(f"""{BY_INDEX}
    WITH recalled AS (
        UPDATE taskqueues.live_jobs SET queued_at = NULL, detour = NULL
        WHERE :seconds > 0 AND id = ANY(ARRAY(
            SELECT id FROM taskqueues.live_jobs
            WHERE {PUT_BACK.guard} AND strpos(flow || chr(10), :line) > 0 FOR UPDATE SKIP LOCKED)))
    INSERT INTO taskqueues.limit_pauses AS old (name, key, ends_at)
    VALUES (:name, :key, taskqueues.now() + :seconds * interval '1 second')
    ON CONFLICT (name, key) DO UPDATE SET ends_at = greatest(old.ends_at, excluded.ends_at)
""")
_RESUME = text("""
    WITH gone AS (
        DELETE FROM taskqueues.limit_pauses WHERE name = :name AND key = :key RETURNING ends_at)
    SELECT 1 FROM gone WHERE ends_at > taskqueues.now()
""")
_LEFT = text("""
    SELECT name, key, date_part('epoch', ends_at - taskqueues.now()) FROM taskqueues.limit_pauses
    WHERE ends_at > taskqueues.now()
""")
_FORGET = text("DELETE FROM taskqueues.limit_pauses WHERE ends_at < taskqueues.now()")


def pause(sql: Sql, bucket: Bucket, seconds: float) -> None:
    # The text by which a flow's name shows that it has this limit, or this key of the limit.
    line = f"\n{bucket.name}\t{bucket.key}\n" if bucket.key else f"\n{bucket.name}\t"
    sql.execute(_PAUSE, **bucket._asdict(), seconds=seconds, line=line)


def resume(sql: Sql, bucket: Bucket) -> bool:
    was_paused = bool(sql.execute(_RESUME, **bucket._asdict()))
    sql.wake_relays({PERMIT_FREED})
    return was_paused


def seconds_left(sql: Sql) -> dict[Bucket, float]:
    return {Bucket(name, key): left for name, key, left in sql.fetch(_LEFT, {}).rows}


def forget_ended(sql: Sql) -> None:
    sql.execute(_FORGET)
