"""Requeueing queued jobs whose tickets have vanished from Redis, and counting the resends.

`relay/recovery/audit.py` detects the missing tickets.
"""

from collections.abc import Mapping

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model.detours import is_detour
from taskqueues.model.records import Lane
from taskqueues.store.lifecycle.transitions import PUT_BACK

_LONGEST_PAUSE = 60

# The generation is not changed, so the first ticket stays valid in case it is not lost after all.
_PUT_BACK = f"""{BY_INDEX}
    UPDATE taskqueues.live_jobs SET queued_at = NULL,
        resends = CASE WHEN queued_at < to_timestamp(:wiped_at) THEN 0 ELSE resends + 1 END
    WHERE id = ANY(ARRAY(
        SELECT job.id
        FROM unnest(
            CAST(:queues AS text[]), CAST(:priorities AS smallint[]), CAST(:cutoffs AS float8[])
        ) AS lane (queue, priority, cutoff),
        LATERAL (
            SELECT id FROM taskqueues.live_jobs
            WHERE {PUT_BACK.guard} AND {{in_list}} AND priority = lane.priority
                AND queued_at < to_timestamp(lane.cutoff) AND gathers_until IS NULL
                AND (held_until IS NULL OR held_until < taskqueues.now())
                AND (queued_at < to_timestamp(:wiped_at) OR queued_at < taskqueues.now()
                    - least(:pause * 2 ^ least(resends, 16), {_LONGEST_PAUSE})
                        * interval '1 second')
            FOR UPDATE SKIP LOCKED) AS job))
    RETURNING queue
"""
_FROM_QUEUE = text(_PUT_BACK.format(in_list="queue = lane.queue AND detour IS NULL"))
_FROM_DETOUR = text(_PUT_BACK.format(in_list="detour = lane.queue"))


def put_back_lost(
    sql: Sql, cutoffs: Mapping[Lane, float], wiped_at: float, pause: float
) -> list[str]:
    """Make the jobs that were queued before their lane's cutoff pending. Return each one's queue.

    A job is resent only after it has been queued for `pause` seconds, and that doubles with each
    resend. `wiped_at` is the Unix time at which Redis was last found to have lost its data. A job
    that was queued before then is resent at once, and its count of resends is reset.
    """
    queues: list[str] = []
    for statement, for_detours in ((_FROM_QUEUE, False), (_FROM_DETOUR, True)):
        if lanes := [lane for lane in cutoffs if is_detour(lane.queue) == for_detours]:
            queues += sql.values(
                str,
                statement,
                queues=[lane.queue for lane in lanes],
                priorities=[lane.priority for lane in lanes],
                cutoffs=[cutoffs[lane] for lane in lanes],
                wiped_at=wiped_at,
                pause=pause,
            )
    return queues
