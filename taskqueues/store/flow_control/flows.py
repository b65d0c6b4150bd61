"""Flows: groups of waiting jobs to which the same limits, fair share or pause apply.

The jobs of one queue and one priority form a *lane*, and a lane is divided into flows. If the first
job of a flow cannot start, neither can the others. So a relay reads only each flow's first job, its
*head*, and a million blocked jobs cost it one index lookup.

A flow's name, in the column `live_jobs.flow`, encodes all that a relay needs to know:

- `~` is the flow of the jobs to which no rule applies.
- `!<pause id>` is the flow of the jobs that this pause stops.
- `+<share>` is followed by one line for each limit, which has the limit's name, a tab and the
  bucket's key. This package's docstring defines share and bucket. For a function that is waking,
  and so needs no rate token, each line also has a tab and the word `waking`.

`flow_of` in `flows.sql` computes the name. The column can be out of date after the rules change, so
it only guides the relay. The claim computes the flow again.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import Lane
from taskqueues.store.dispatch.batches import BATCH_SIZE
from taskqueues.store.lifecycle.transitions import PENDING, is_in

FREE = "~"
PAUSED, RULED = "!", "+"
# An SQL condition for a *gated* flow: one that is paused or has a limit.
IS_GATED = f"({{flow}} ^@ '{PAUSED}' OR strpos({{flow}}, chr(10)) > 0)"
# For a FROM clause that has the aliases `job` and `payload`. It adds the column `flow_now`, which
# is the job's flow under the current rules. The parameters say what differs from the job's row.
_FLOW_NOW_IF = """LATERAL (
    SELECT taskqueues.flow_after(flow_now, job.id, job.attempts, {is_waking}) AS flow_now
    FROM taskqueues.flow_of(job.task, {at}.queue, {at}.slice, payload.route, payload.tags)
) AS under_the_rules"""


def flow_now_if(*, is_waking: str = "job.is_waking", at: str = "job") -> str:
    return _FLOW_NOW_IF.format(is_waking=is_waking, at=at)


FLOW_NOW = flow_now_if()
KEPT_LIMITS = (
    "SELECT name FROM taskqueues.limits WHERE declared @> jsonb_build_object('across_waits', true)"
)
# An SQL condition for a row of `permits` that its job keeps between its attempts.
IS_KEPT = f"permits.name = ANY(ARRAY({KEPT_LIMITS}))"
# Passed to `wake_relays` instead of a queue's name, to say that a limit may have room again. No
# queue can have this name.
PERMIT_FREED = "\n"

# For this long after it is published, a job reserves a place in its limits. See `allowance.py`.
RESERVED_SECONDS = 3


def _head(where: str) -> str:
    return f"""(
        SELECT queue, priority, flow, due_at, generation, {BATCH_SIZE} AS batch_size, refused
        FROM taskqueues.live_jobs
        WHERE {is_in(PENDING)} AND queue = lane.queue AND priority = lane.priority AND {where}
        ORDER BY flow, due_at, generation LIMIT 1) AS head"""


_AS_HEAD = """
    SELECT queue, priority, flow, CAST(extract(epoch FROM due_at - taskqueues.now()) AS float8)
        AS wait, CAST(extract(epoch FROM due_at) AS float8) AS due_at, generation, batch_size,
        refused
"""
_ALL_HEADS = Prepared(
    "all_heads",
    f"""
    WITH RECURSIVE heads AS (
        SELECT head.* FROM unnest(:queues, :priorities) AS lane (queue, priority),
            LATERAL {_head(f"flow >= '{RULED}'")}
        UNION ALL
        SELECT head.* FROM heads AS lane, LATERAL {_head("flow > lane.flow")})
    {_AS_HEAD} FROM heads
    """,
    BY_PROBES,
    queues="text[]",
    priorities="smallint[]",
)
_SOME_HEADS = Prepared(
    "some_heads",
    f"""
    {_AS_HEAD} FROM (
        SELECT head.* FROM unnest(:queues, :priorities, :flows) AS lane (queue, priority, flow),
            LATERAL {_head("flow = lane.flow")}) AS heads
    """,
    BY_PROBES,
    queues="text[]",
    priorities="smallint[]",
    flows="text[]",
)
_GATED = text(f"""SET LOCAL jit = off;
    SELECT queue, priority, flow, CAST(count(*) AS int) AS jobs FROM taskqueues.live_jobs
    WHERE {is_in(PENDING)} AND {IS_GATED.format(flow="flow")} AND due_at <= taskqueues.now()
    GROUP BY 1, 2, 3
""")
_FLOW_NOW = text(f"""
    SELECT flow_now FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id),
        {FLOW_NOW}
    WHERE id = :id
""")


class Bucket(NamedTuple):
    """A limit and one value of its `per` tag. The key is '' if there is no such tag or value."""

    name: str
    key: str


class Flow(NamedTuple):
    """The parsed name of a flow."""

    share: str = ""
    buckets: tuple[Bucket, ...] = ()
    pause_id: str | None = None
    is_waking: bool = False


class FlowIn(NamedTuple):
    """One flow of one lane."""

    lane: Lane
    flow: str


class Head(NamedTuple):
    """A flow's first pending job."""

    queue: str
    priority: int
    flow: str
    # Seconds until the job is due. It is negative if the job is already due.
    wait: float
    due_at: float
    generation: int
    batch_size: int
    refused: bool

    @property
    def lane(self) -> Lane:
        return Lane(self.queue, self.priority)


class Gated(NamedTuple):
    """A count of the due, pending jobs in a flow that is paused or has limits."""

    queue: str
    priority: int
    flow: str
    jobs: int


@lru_cache(maxsize=2**16)
def read(flow: str) -> Flow:
    if flow.startswith(PAUSED):
        return Flow(pause_id=flow[1:])
    share, *lines = flow[1:].split("\n")
    fields = [line.split("\t") for line in lines]
    is_waking = any(len(each) > 2 for each in fields)
    return Flow(share, tuple(Bucket(*each[:2]) for each in fields), is_waking=is_waking)


def flow_now(sql: Sql, job_id: str) -> Flow:
    return read(sql.value(str, _FLOW_NOW, id=job_id) or FREE)


def all_heads(sql: Sql, lanes: Collection[Lane]) -> list[Head]:
    """Return the first job of every flow in these lanes, except for paused flows."""
    if not lanes:
        return []
    queues, priorities = zip(*lanes, strict=True)
    return sql.rows(Head, _ALL_HEADS, queues=queues, priorities=priorities)


def some_heads(sql: Sql, flows: Collection[FlowIn]) -> list[Head]:
    if not flows:
        return []
    queues, priorities, names = zip(*((*each.lane, each.flow) for each in flows), strict=True)
    return sql.rows(Head, _SOME_HEADS, queues=queues, priorities=priorities, flows=names)


def gated(sql: Sql) -> list[Gated]:
    return sql.rows(Gated, _GATED)
