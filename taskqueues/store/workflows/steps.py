"""Recording workflows and their steps.

When a canvas is sent, its structure and the ids of all its steps are stored. A step gets a job only
when the workflow *reaches* it, as when the previous step of a chain succeeds. Recording the steps
in advance lets users inspect or cancel one that has no job yet.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.records import NewWorkflow
from taskqueues.store import results
from taskqueues.store.lifecycle.transitions import LIVE_STATE

_CREATE = text("""
    WITH workflow AS (
        INSERT INTO taskqueues.workflows (id, shape, parent_id, deadline, stop_at)
        SELECT id, shape, parent_id,
            coalesce(stop_in, date_part('epoch', stop_at - taskqueues.now())),
            coalesce(stop_at, taskqueues.now() + stop_in * interval '1 second')
        FROM unnest(
            CAST(:ids AS text[]), CAST(:shapes AS text[]), CAST(:parent_ids AS text[]),
            CAST(:stop_ins AS float8[]), CAST(CAST(:stop_ats AS text[]) AS timestamptz[])
        ) AS given (id, shape, parent_id, stop_in, stop_at))
    INSERT INTO taskqueues.steps (id, workflow_id, reached)
    SELECT * FROM unnest(
        CAST(:step_ids AS text[]), CAST(:workflow_ids AS text[]), CAST(:reached AS boolean[]))
    ON CONFLICT (id) DO UPDATE
        SET workflow_id = excluded.workflow_id, reached = excluded.reached, cancelled = false
""")
# `lifecycle/attempts.sql` has this function.
_REACH = text("SELECT taskqueues.reach(:ids)")
_SET_CANCELLED = text(f"""{BY_PROBES}
    UPDATE taskqueues.steps SET cancelled = :cancelled, cancel_reason = :reason
    WHERE id = ANY(:ids) AND NOT reached AND cancelled <> :cancelled RETURNING id
""")
# A revoked callback has no row.
_REASONS = text(f"""{BY_PROBES}
    SELECT id, coalesce(cancel_reason, 'cancelled')
    FROM unnest(CAST(:ids AS text[])) AS given (id) LEFT JOIN taskqueues.steps USING (id)
""")
_IS_UNREACHED = text("SELECT 1 FROM taskqueues.steps WHERE id = :id AND NOT reached")
_SHAPE = text("""
    SELECT id, shape, parent_id FROM taskqueues.workflows
    WHERE id = coalesce((SELECT workflow_id FROM taskqueues.steps WHERE id = :id), :id)
""")
_STATES = text(f"""{BY_PROBES}
    SELECT wanted.id, coalesce(
        (SELECT {LIVE_STATE} FROM taskqueues.live_jobs WHERE id = wanted.id),
        CASE WHEN ended.outcome = 'succeeded' AND ended.status = 'IGNORED' AND NOT reached
            THEN NULL ELSE ended.state END,
        CASE WHEN cancelled THEN 'cancelled' WHEN other.status = 'SUCCESS' THEN 'succeeded'
            WHEN other.status IN ('FAILURE', 'REVOKED') THEN 'cut_off'
            WHEN reached THEN 'pruned' ELSE 'future' END)
    FROM taskqueues.steps AS wanted {results.LOOK_UP} WHERE wanted.id = ANY(:ids)
""")
_KNOWN = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.payloads WHERE id = ANY(:ids)
    UNION SELECT id FROM taskqueues.steps WHERE id = ANY(:ids) AND NOT reached
""")


class Workflow(NamedTuple):
    id: str
    shape: str
    parent_id: str | None


def create(sql: Sql, workflows: Sequence[NewWorkflow]) -> None:
    steps = {
        step_id: (workflow.id, reached)
        for workflow in workflows
        for reached, ids in ((False, workflow.later_ids), (True, workflow.reached_ids))
        for step_id in ids
    }
    if steps:
        sql.execute(
            _CREATE,
            ids=[workflow.id for workflow in workflows],
            shapes=[workflow.shape for workflow in workflows],
            parent_ids=[workflow.parent_id for workflow in workflows],
            stop_ins=[workflow.stop_in for workflow in workflows],
            stop_ats=[workflow.stop_at and str(workflow.stop_at) for workflow in workflows],
            step_ids=list(steps),
            workflow_ids=[workflow_id for workflow_id, _ in steps.values()],
            reached=[reached for _, reached in steps.values()],
        )


def reach(transaction: Transaction, ids: Sequence[str]) -> dict[str, str]:
    """Mark these steps as having jobs. Return those that were cancelled before, and why."""
    cancelled = transaction.values(str, _REACH, ids=list(ids)) if ids else []
    return transaction.mapping(dict[str, str], _REASONS, ids=cancelled) if cancelled else {}


def set_cancelled(transaction: Transaction, ids: Sequence[str], reason: str | None) -> list[str]:
    """Cancel steps that have no job yet, or with no reason restore them. Return those changed."""
    given = {"cancelled": reason is not None, "reason": reason}
    return transaction.values(str, _SET_CANCELLED, ids=list(ids), **given)


def is_unreached(sql: Sql, step_id: str) -> bool:
    return bool(sql.execute(_IS_UNREACHED, id=step_id))


def known(sql: Sql, ids: Sequence[str]) -> list[str]:
    """Return those of the ids that belong to a job, or to a step that has no job yet."""
    return sql.values(str, _KNOWN, ids=list(ids))


def containing(sql: Sql, step_id: str) -> Workflow | None:
    return sql.row(Workflow, _SHAPE, id=step_id)


def states(sql: Sql, step_ids: Sequence[str]) -> dict[str, str]:
    """Return each step's state. That is its job's state, if it has a job.

    Otherwise it is `future` (not reached yet), `cut_off` (an earlier step failed), `cancelled`,
    `pruned`, or `succeeded` if a successful result is stored under its id.
    """
    return sql.mapping(dict[str, str], _STATES, ids=list(step_ids))
