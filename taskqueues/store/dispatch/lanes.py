"""Finding due jobs and marking them as queued, so that a relay can publish them.

A *lane* is the jobs of one queue and one priority. A relay keeps only a short stretch of each lane
in Redis, and the backlog stays in PostgreSQL. A lane is further divided into *flows*, by the
limits, fair shares and pauses that apply to its jobs (see `flow_control/flows.py`).

The cost of each statement here depends on the number of lanes, and not on the size of the backlog.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_INDEX, BY_PROBES, NO_BITMAPS, Sql
from taskqueues.model.batching import SET_MILLISECONDS
from taskqueues.model.records import SENT_EVENT, STAMPED, Lane, Taken
from taskqueues.store.dispatch.batches import BATCH_SIZE, IS_GATHERING, Gathering
from taskqueues.store.flow_control.flows import FREE
from taskqueues.store.lifecycle.transitions import PENDING, PUBLISH, PUT_BACK, QUEUED, is_in

TAKE_ROWS = 500
_LAST_GENERATION = 2**63 - 1

_IN_LANE = "queue = lane.queue AND priority = lane.priority"
_IN_FLOW = f"{_IN_LANE} AND flow = lane.flow"
_NEXT_LANE = "(queue, priority) > (lane.queue, lane.priority)"
# Selects the columns of a `Taken`, from a CTE named `job` that has rows of `live_jobs`.
_AS_TAKEN = f"""
    SELECT id, job.task, generation, queue, job.priority, bytes, revived,
        date_part('epoch', queued_at) AS queued_at, flow, coalesce(weight, 1) AS weight,
        CASE WHEN losses > 0 THEN 0 ELSE {SET_MILLISECONDS} END AS patience,
        strpos(envelope, '{STAMPED}') > 0 AS is_stamped, losses,
        strpos(envelope, '{SENT_EVENT}') > 0 AS wants_sent_event,
        unknown_since IS NOT NULL AS was_unknown, routed AND attempts > 0 AS was_tried,
        size AS batch_size, CASE WHEN size IS NOT NULL THEN least(
            wait - date_part('epoch', taskqueues.now() - due_at),
            date_part('epoch', deadline_at - taskqueues.now()) / 2) END AS wait_left
    FROM job JOIN taskqueues.payloads USING (id)
        LEFT JOIN taskqueues.batch_tasks ON batch_tasks.task = job.task
    ORDER BY job.priority, due_at, generation
"""


class Start(NamedTuple):
    """A position in a flow, whose jobs are ordered by due time and then by generation.

    The time is kept as the text that PostgreSQL returned, and is only passed back to it.
    """

    due_at: str = "-infinity"
    generation: int = 0


class PendingLane(NamedTuple):
    """A lane that has pending jobs: facts about its first job, and how much of it is in Redis."""

    queue: str
    priority: int
    # The flow whose name sorts first. `FREE` sorts last, so if this is `FREE` the lane has no other
    # flow. The next two fields describe this flow's first job.
    first_flow: str
    # Seconds until the job is due. It is negative if the job is already due.
    wait: float
    first_batch_size: int
    # How many of the lane's jobs have been published and not yet claimed.
    jobs: int
    # Where the lane's live rows begin in the indexes `live_jobs_pending` and `live_jobs_sent`.
    # `pending_from` starts there. The times are kept as the text that PostgreSQL returned.
    first_due_at: str = "-infinity"
    first_generation: int = 0
    first_queued_at: str = "-infinity"

    @property
    def lane(self) -> Lane:
        return Lane(self.queue, self.priority)

    @property
    def start(self) -> Start:
        """The position from which to look for the jobs of the flow `FREE`. None comes before it."""
        is_free = self.first_flow == FREE
        return Start(self.first_due_at, self.first_generation) if is_free else Start()


class Room(NamedTuple):
    """How many more jobs may be published from one flow of a lane."""

    queue: str
    priority: int
    jobs: int
    flow: str = FREE
    # If set, take only the flow's first job, and only if it has this generation. This keeps the
    # jobs under a limit with `concurrency=1` in order.
    only: int | None = None
    # The position in the flow at which the search starts.
    start: Start = Start()

    @property
    def lane(self) -> Lane:
        return Lane(self.queue, self.priority)


def _first(state: str, order: str, where: str) -> str:
    return f"""(
        SELECT queue, priority, {order}, {BATCH_SIZE} AS batch_size FROM taskqueues.live_jobs
        WHERE {state} AND {where} ORDER BY queue, priority, {order} LIMIT 1)"""


def _skip_scan(state: str, order: str, start: str | None = None, onward: str = _NEXT_LANE) -> str:
    """Return a CTE, `lane`, with the first job of each lane.

    It uses one index lookup to jump from each lane to the next, and does not read the jobs between.
    """
    return f"""
        WITH RECURSIVE lane AS (
            {start or _first(state, order, "true")} UNION ALL
            SELECT next.* FROM lane, LATERAL {_first(state, order, onward)} AS next)
    """


def _in_redis(where: str) -> str:
    """Return a query for the number of queued `jobs` that have a ticket, and the `oldest` time."""
    return f"""(
        SELECT CAST(count(*) FILTER (WHERE gathers_until IS NULL) AS int) AS jobs,
            min(queued_at) AS oldest
        FROM taskqueues.live_jobs WHERE {is_in(QUEUED)} AND {where})"""


def _as_pending_lane(sent: str = _IN_LANE) -> str:
    return f"""
        SELECT queue, priority, flow AS first_flow,
            CAST(extract(epoch FROM due_at - taskqueues.now()) AS float8) AS wait,
            batch_size AS first_batch_size, jobs,
            CAST(due_at AS text) AS first_due_at, generation AS first_generation,
            CAST(coalesce(oldest, taskqueues.now()) AS text) AS first_queued_at
        FROM lane, LATERAL {_in_redis(sent)} AS sent
    """


_IN_ORDER = "flow, due_at, generation"
_PENDING = text(BY_INDEX + _skip_scan(is_in(PENDING), _IN_ORDER) + _as_pending_lane())
_PENDING_IN = Prepared(
    "lanes",
    _skip_scan(
        is_in(PENDING),
        _IN_ORDER,
        start=f"""SELECT first.* FROM unnest(:queues) AS given (name),
            LATERAL {_first(is_in(PENDING), _IN_ORDER, "queue = given.name")} AS first""",
        onward="queue = lane.queue AND priority > lane.priority",
    )
    + _as_pending_lane(),
    NO_BITMAPS,
    queues="text[]",
)
_FROM_START = "(due_at, generation) >= (lane.start_at, lane.start_generation)"
_PENDING_FROM = Prepared(
    "lanes_from",
    f"""
    WITH lane AS (
        SELECT first.*, lane.since
        FROM unnest(:queues, :priorities, :start_ats, :start_generations, :sinces)
            AS given (queue, priority, start_at, start_generation, since),
        LATERAL (SELECT given.*, '{FREE}' AS flow) AS lane,
        LATERAL {_first(is_in(PENDING), _IN_ORDER, f"{_IN_FLOW} AND {_FROM_START}")} AS first)
    {_as_pending_lane(f"{_IN_LANE} AND queued_at >= lane.since")}
    """,
    NO_BITMAPS,
    queues="text[]",
    priorities="smallint[]",
    start_ats="timestamptz[]",
    start_generations="bigint[]",
    sinces="timestamptz[]",
)
_QUEUED = text(f"""{BY_INDEX} {_skip_scan(is_in(QUEUED), "queued_at")}
    SELECT queue, priority FROM lane
    WHERE queued_at < taskqueues.now() - :seconds * interval '1 second'
""")

# The rows are marked as queued, and committed, before their messages are published. So no lock is
# held while Redis is slow, and a worker never finds the row still locked.
#
# If the relay crashes in between, the jobs look as if their messages were lost, and the audit
# (`relay/recovery/audit.py`) sends them again. If PostgreSQL crashes and loses this commit, the
# jobs are pending and get published again. So the commit need not wait for the disk.
_TAKE = Prepared(
    "take",
    f"""
    WITH picked AS (
        SELECT job.id
        FROM unnest(:queues, :priorities, :jobs, :flows, :onlys, :start_ats, :start_generations)
            AS lane (queue, priority, jobs, flow, generation, start_at, start_generation)
        LEFT JOIN LATERAL (
            SELECT due_at AS due, generation AS found FROM taskqueues.live_jobs
            WHERE lane.generation IS NOT NULL AND {PUBLISH.guard} AND {_IN_FLOW}
            ORDER BY due_at, generation LIMIT 1) AS first ON true,
        LATERAL (
            SELECT id FROM taskqueues.live_jobs
            WHERE {PUBLISH.guard} AND {_IN_FLOW} AND {_FROM_START}
                AND due_at <= least(first.due, taskqueues.now())
                AND lane.generation IS NOT DISTINCT FROM first.found
                AND generation <= coalesce(lane.generation, {_LAST_GENERATION})
                AND (resume_at IS NULL OR resume_at <= taskqueues.now())
                AND (deadline_at IS NULL OR deadline_at > taskqueues.now())
            ORDER BY due_at, generation LIMIT lane.jobs FOR UPDATE SKIP LOCKED) AS job
        LIMIT {TAKE_ROWS}),
    job AS (
        UPDATE taskqueues.live_jobs
        SET queued_at = taskqueues.now(), held_until = NULL, gathers_until = NULL, detour = NULL
        WHERE id = ANY(ARRAY(SELECT id FROM picked)) RETURNING *)
    {_AS_TAKEN}
    """,
    f"{BY_PROBES} SET LOCAL synchronous_commit = off;",
    queues="text[]",
    priorities="smallint[]",
    jobs="int[]",
    flows="text[]",
    onlys="bigint[]",
    start_ats="timestamptz[]",
    start_generations="bigint[]",
)

# The generation is not changed: the messages may have reached Redis after all, and then stay valid.
_PUT_BACK = text(f"""{BY_INDEX}
    UPDATE taskqueues.live_jobs SET queued_at = NULL
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs
        WHERE id = ANY(:ids) AND generation = ANY(:generations) AND {PUT_BACK.guard}
        FOR UPDATE SKIP LOCKED))
""")
# The audit relies on a list's tickets being in the order of `queued_at`, so that is set again.
_TAKE_GATHERED = text(f"""{BY_PROBES} SET LOCAL synchronous_commit = off;
    WITH job AS (
        UPDATE taskqueues.live_jobs SET queued_at = taskqueues.now(), gathers_until = NULL
        WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.live_jobs
            WHERE {IS_GATHERING} AND (queue, priority, task) = (:queue, :priority, :task)
            ORDER BY gathers_until LIMIT :size FOR UPDATE SKIP LOCKED))
        RETURNING *)
    {_AS_TAKEN}
""")


def pending_lanes(sql: Sql, queues: Collection[str] | None = None) -> list[PendingLane]:
    if queues is None:
        return sql.rows(PendingLane, _PENDING)
    return sql.rows(PendingLane, _PENDING_IN, queues=queues)


def pending_from(sql: Sql, before: Collection[PendingLane]) -> list[PendingLane]:
    """Like `pending_lanes`, but start at the positions that an earlier call returned.

    While a long transaction keeps PostgreSQL from vacuuming, dead index entries pile up at the
    front of each lane. This skips them. It only works for lanes whose one flow is `FREE`.
    """
    sinces = [lane.first_queued_at for lane in before]
    return sql.rows(
        PendingLane, _PENDING_FROM, **_lane_params(before), **_start_params(before), sinces=sinces
    )


def queued_lanes(sql: Sql, for_seconds: float) -> list[Lane]:
    """Return the lanes in which some job has been queued for longer than `for_seconds`."""
    return sql.rows(Lane, _QUEUED, seconds=for_seconds)


def take(sql: Sql, rooms: Sequence[Room]) -> list[Taken]:
    """Mark due jobs as queued and return them. The caller must then publish them.

    Each `Room` limits its own lane, and `TAKE_ROWS` limits the total.
    """
    jobs = [room.jobs for room in rooms]
    flows, onlys = [room.flow for room in rooms], [room.only for room in rooms]
    where = _lane_params(rooms) | _start_params(rooms)
    return sql.rows(Taken, _TAKE, **where, jobs=jobs, flows=flows, onlys=onlys)


def take_gathered(sql: Sql, gathering: Gathering) -> list[Taken]:
    """End the wait of one batch's jobs, and return them. The caller must then publish them."""
    return sql.rows(Taken, _TAKE_GATHERED, **gathering._asdict())


def put_back(sql: Sql, ids: Sequence[str], generations: Sequence[int]) -> None:
    """Make queued jobs pending again, since their tickets could not be pushed."""
    sql.execute(_PUT_BACK, ids=list(ids), generations=list(generations))


def _lane_params(lanes: Collection[Lane | PendingLane | Room]) -> dict[str, object]:
    return {
        "queues": [lane.queue for lane in lanes],
        "priorities": [lane.priority for lane in lanes],
    }


def _start_params(lanes: Collection[PendingLane | Room]) -> dict[str, object]:
    return {
        "start_ats": [lane.start.due_at for lane in lanes],
        "start_generations": [lane.start.generation for lane in lanes],
    }
