"""Queries that follow the links between workflows, their callers, and nested canvases."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.saved import CALL, Kind
from taskqueues.store.lifecycle.transitions import LIVE_STATE
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.steps import Workflow

# The deepest nesting of calls that is followed, since a task can call itself without end.
DEEPEST = 30

# If a step has replaced itself with a canvas, that canvas is a child workflow. The recursion
# includes the jobs of such children.
_UNFINISHED = text(f"""{BY_PROBES}
    WITH RECURSIVE inside (id, top_id) AS (
        SELECT id, id FROM taskqueues.workflows WHERE id = ANY(:ids)
        UNION
        SELECT workflows.id, top_id FROM inside JOIN taskqueues.workflows ON parent_id = inside.id)
    SELECT job.id, state, queue, top_id AS workflow_id, ARRAY(
        SELECT target FROM taskqueues.saved AS part
        WHERE job_id = job.id AND job.attempts > 0 AND kind = '{Kind.CALL}'
            AND part.ended_at IS NULL) AS calls
    FROM inside JOIN taskqueues.steps ON workflow_id = inside.id, LATERAL (
        SELECT id, queue, attempts, {LIVE_STATE} AS state FROM taskqueues.live_jobs
        WHERE id = steps.id
        UNION ALL
        SELECT id, queue, attempts, state FROM taskqueues.ended_jobs
        WHERE id = steps.id AND state <> 'succeeded') AS job
    ORDER BY job.id
""")
_ENCLOSING = text(f"""{BY_PROBES}
    WITH RECURSIVE around (id) AS (
        SELECT workflow_id FROM taskqueues.steps WHERE id = ANY(:ids)
        UNION
        SELECT parent_id FROM around JOIN taskqueues.workflows USING (id)
        WHERE parent_id IS NOT NULL AND NOT starts_with(id, '{CALL}'))
    SELECT id FROM around
""")
_FIRST_MEMBER = text("""
    SELECT member_id FROM taskqueues.chord_parts WHERE position = 0 AND chord_id = (
        SELECT id FROM taskqueues.chords WHERE group_id = :id LIMIT 1)
""")


class Unfinished(NamedTuple):
    """A job that is live, or has ended without success."""

    id: str
    state: str
    queue: str
    workflow_id: str
    # The ids of the calls that the job is waiting for, or whose errors made it fail.
    calls: list[str]


def workflow_of(sql: Sql, some_id: str) -> Workflow | None:
    """Return the workflow that an id belongs to.

    Unlike `steps.containing`, this also accepts the group id of a chord that was sent partway
    through the workflow. That id is not recorded as a step, so one of the chord's members is used.
    """
    if workflow := steps.containing(sql, some_id):
        return workflow
    member_id = sql.value(str, _FIRST_MEMBER, id=some_id)
    return steps.containing(sql, member_id) if member_id else None


def without_quotes(sql: Sql, typed: str) -> str:
    """Return the id that an operator means, who may have copied it from a message with its quotes.

    An id can also really begin and end with a quote. If there is such an id, that one is meant.
    """
    is_quoted = len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"`"
    if not is_quoted or steps.known(sql, [typed]) or workflow_of(sql, typed):
        return typed
    return typed[1:-1]


def enclosing(sql: Sql, ids: Collection[str]) -> set[str]:
    """Return the ids of the workflows that these jobs are in, up to and including a call's."""
    return set(sql.values(str, _ENCLOSING, ids=list(ids)))


def caller_of(sql: Sql, some_id: str) -> str | None:
    """Return the id of the job that started this id's workflow with `job.call`, if one did."""
    workflow, seen = workflow_of(sql, some_id), set[str]()
    while workflow and workflow.parent_id and workflow.id not in seen:
        if workflow.id.startswith(CALL):
            return workflow.parent_id
        seen.add(workflow.id)
        workflow = steps.containing(sql, workflow.parent_id)
    return None


def unfinished_in(sql: Sql, workflow_id: str) -> list[Unfinished]:
    """Return a workflow's unfinished jobs, then those of the calls that they made, and so on."""
    found, level = list[Unfinished](), [workflow_id]
    for _ in range(DEEPEST):
        jobs = sql.rows(Unfinished, _UNFINISHED, ids=level) if level else []
        found += jobs
        level = [target for job in jobs for target in job.calls]
    return found
