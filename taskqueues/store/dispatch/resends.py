"""Making pending again the queued jobs whose messages are gone, and counting how often."""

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
# The count stops here while the message may only be waiting, so it just lengthens the pause.
_MOST_IN_DOUBT = 5
_LONGEST_PAUSE = 60


class Cutoff(NamedTuple):
    """The messages that were published before this time have left their list."""

    at: float
    is_guess: bool = False


class Resent(NamedTuple):
    id: str
    generation: int
    queue: str
    resends: int


# The generation stays, since the message may be there after all. A live worker of ours may have
# prefetched it, and will then claim the job once it has room. A queue with dimensions is published
# to only while it has such a worker, and the system's own tasks are tried until they succeed.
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
    """Make pending the jobs that were queued before their lane's cutoff.

    A job waits `pause` seconds for its first resend and twice as long for each further one. If it
    was queued before `wiped_at`, it does not wait, and its count starts again. Times are in seconds
    since 1970.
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
