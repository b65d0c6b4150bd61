"""Updating the `flow` column of waiting jobs after limits, fair shares or pauses have changed.

*Refiling* a job moves it to the flow that the current rules give it (see `flows.py`). A *sweep*
refiles the pending jobs page by page.
"""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.dispatch.lanes import pending_lanes
from taskqueues.store.flow_control.flows import FLOW_NOW, FREE, IS_GATED, RULED
from taskqueues.store.lifecycle.transitions import PENDING, PUT_BACK, is_in

# Values for the `below` argument of `sweep`, which covers the flows whose names sort below it.
# Paused flows ("!") sort first, then those with a share or limits ("+"), and then `FREE` ("~").
PAUSED_ONES, ALL_BUT_FREE, ALL = RULED, FREE, FREE + FREE

_PAGE = 1000
_START_SECONDS = 0.5

_REFILE = text(f"""{BY_PROBES}
    WITH page AS MATERIALIZED (
        SELECT id, task, queue, priority, slice, flow, due_at, generation, attempts, is_waking
        FROM taskqueues.live_jobs
        WHERE {is_in(PENDING)} AND queue = :queue AND priority = :priority AND flow < :below
            AND (queue, priority, flow, due_at, generation)
                > (:queue, :priority, :flow, :due_at, :generation)
        ORDER BY flow, due_at, generation LIMIT {_PAGE}),
    misfiled AS MATERIALIZED (
        SELECT job.id, flow_now FROM page AS job JOIN taskqueues.payloads AS payload USING (id),
            {FLOW_NOW}, LATERAL (
                SELECT FROM taskqueues.live_jobs
                WHERE flow_now <> job.flow AND id = job.id AND generation = job.generation
                FOR UPDATE SKIP LOCKED) AS locked),
    moved AS (
        UPDATE taskqueues.live_jobs AS job SET flow = flow_now FROM misfiled
        WHERE job.id = misfiled.id)
    SELECT queue, priority, flow, due_at, generation,
        EXISTS (SELECT FROM misfiled) AS moved, (SELECT count(*) FROM page) = {_PAGE} AS more
    FROM page ORDER BY flow DESC, due_at DESC, generation DESC LIMIT 1
""")
# Makes published jobs pending again, if a new pause or limit now applies to them. The new
# generations invalidate their messages. To keep the jobs' order, the generations are assigned in
# the order of the old ones. The due time goes back a microsecond, so that the jobs also stay ahead
# of pending jobs that have the same due time.
_RECALL = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs AS job
    SET queued_at = NULL, flow = flow_now, generation = recalled.generation,
        due_at = due_at - interval '1 microsecond'
    FROM (
        SELECT id, flow_now, nextval('taskqueues.generations') AS generation FROM (
            SELECT job.id, flow_now
            FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id),
                {FLOW_NOW}
            WHERE {PUT_BACK.guard} AND flow_now <> flow AND {IS_GATED.format(flow="flow_now")}
            ORDER BY generation FOR UPDATE OF job SKIP LOCKED) AS locked) AS recalled
    WHERE job.id = recalled.id RETURNING queue
""")


class _Position(NamedTuple):
    queue: str
    priority: int
    flow: str = ""
    due_at: datetime = datetime.min.replace(tzinfo=UTC)
    generation: int = 0
    moved: bool = False
    more: bool = True


def sweep(sql: Sql, below: str = ALL) -> Iterator[None]:
    """Refile the pending jobs whose flows sort below `below`, yielding after each page.

    The lanes are visited round-robin, each from its front, so one large backlog delays no other.
    """
    if below == ALL:
        _recall(sql)
    lanes = [lane for lane in pending_lanes(sql) if lane.first_flow < below]
    positions = deque(_Position(lane.queue, lane.priority) for lane in lanes)
    while positions:
        if reached := sql.row(_Position, _REFILE, **positions.popleft()._asdict(), below=below):
            if reached.moved:
                sql.wake_relays({reached.queue})
            if reached.more:
                positions.append(reached)
        yield
    # During the sweep, a relay may have published more jobs from their old flows.
    if below == ALL:
        _recall(sql)


def start_sweep(sql: Sql) -> None:
    """Sweep for up to half a second, right after a change of the rules. Relays do the rest."""
    deadline = time.monotonic() + _START_SECONDS
    for _ in sweep(sql):
        if time.monotonic() > deadline:
            return


def _recall(sql: Sql) -> None:
    sql.wake_relays(set(sql.values(str, _RECALL)))
