"""Requeueing queued jobs whose messages have vanished from Redis, and counting the resends.

`relay/recovery/audit.py` detects the missing messages, and fails a job after `MOST_RESENDS`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model.detours import is_detour
from taskqueues.model.records import Lane
from taskqueues.store.lifecycle.transitions import PUT_BACK
from taskqueues.store.presence import CONSUMERS
from taskqueues.store.system import SYSTEM_QUEUES

MOST_RESENDS = 10
# If the message may not really be lost, the count of resends stops at this number. It then
# lengthens the pause between resends, but never reaches `MOST_RESENDS`.
_MOST_IN_DOUBT = 5
_LONGEST_PAUSE = 60


class Cutoff(NamedTuple):
    """Every message that was published before the Unix time `at` has left its Redis list.

    With `is_guess`, the audit could not be sure of that.
    """

    at: float
    is_guess: bool = False


class Resent(NamedTuple):
    id: str
    generation: int
    queue: str
    resends: int


# The generation is not changed, so the first message stays valid in case it is not lost after all.
# A job is `in_doubt`, and so cannot fail from too many resends, if:
#
# - the cutoff is a guess,
# - one of our workers consumes its queue, and may have prefetched the message while it is busy,
# - it has dimensions, since such a queue is published to only while it has a live bot,
# - or it belongs to one of the library's own tasks, which are retried without limit.
_PUT_BACK = f"""{BY_INDEX}
    WITH lost AS MATERIALIZED (
        SELECT given.id, lane.is_guess OR given.routed OR given.queue = ANY(:system_queues)
            OR EXISTS ({CONSUMERS}) AS in_doubt
        FROM unnest(
            CAST(:queues AS text[]), CAST(:priorities AS smallint[]), CAST(:cutoffs AS float8[]),
            CAST(:guesses AS boolean[])
        ) AS lane (queue, priority, cutoff, is_guess),
        LATERAL (
            SELECT id, queue, routed FROM taskqueues.live_jobs
            WHERE {PUT_BACK.guard} AND {{in_list}} AND priority = lane.priority
                AND queued_at < to_timestamp(lane.cutoff)
                AND (held_until IS NULL OR held_until < taskqueues.now())
                AND (queued_at < to_timestamp(:wiped_at) OR queued_at < taskqueues.now()
                    - least(:pause * 2 ^ least(resends, 16), {_LONGEST_PAUSE})
                        * interval '1 second')
            FOR UPDATE SKIP LOCKED) AS given)
    UPDATE taskqueues.live_jobs SET queued_at = NULL, resends = CASE
        WHEN queued_at < to_timestamp(:wiped_at) THEN 0
        WHEN id IN (SELECT id FROM lost WHERE in_doubt) THEN least(resends + 1, {_MOST_IN_DOUBT})
        ELSE resends + 1 END
    WHERE id = ANY(ARRAY(SELECT id FROM lost))
    RETURNING id, generation, queue, resends
"""
_FROM_QUEUE = text(_PUT_BACK.format(in_list="queue = lane.queue AND detour IS NULL"))
_FROM_DETOUR = text(_PUT_BACK.format(in_list="detour = lane.queue"))


def put_back_lost(
    sql: Sql, cutoffs: Mapping[Lane, Cutoff], wiped_at: float, pause: float
) -> list[Resent]:
    """Make the jobs that were queued before their lane's cutoff pending again.

    A job is resent only after it has been queued for `pause` seconds, and that doubles with each
    resend. `wiped_at` is the Unix time at which Redis was last found to have lost its data. A job
    that was queued before then is resent at once, and its count of resends is reset.
    """
    resent: list[Resent] = []
    for statement, for_detours in ((_FROM_QUEUE, False), (_FROM_DETOUR, True)):
        if lanes := [lane for lane in cutoffs if is_detour(lane.queue) == for_detours]:
            resent += sql.rows(
                Resent,
                statement,
                queues=[lane.queue for lane in lanes],
                priorities=[lane.priority for lane in lanes],
                cutoffs=[cutoffs[lane].at for lane in lanes],
                guesses=[cutoffs[lane].is_guess for lane in lanes],
                system_queues=list(SYSTEM_QUEUES),
                wiped_at=wiped_at,
                pause=pause,
            )
    return resent
