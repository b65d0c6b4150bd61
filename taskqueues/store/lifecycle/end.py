"""Ending jobs: moving their rows from `live_jobs` to `ended_jobs`."""

from collections.abc import Sequence
from typing import NamedTuple

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.text import cause_in
from taskqueues.store.flow_control.flows import PERMIT_FREED
from taskqueues.store.lifecycle.costs import End
from taskqueues.store.lifecycle.transitions import END
from taskqueues.store.workflows.chords import IS_MEMBER

_END = Prepared(
    "end",
    f"""
    WITH gone AS (
        DELETE FROM taskqueues.live_jobs AS job
        USING unnest(:ids, :states, :outcomes, :losses, :statuses, :records, :errors, :causes)
            AS given (id, state, outcome, lost, status, record, error, cause)
        WHERE job.id = given.id AND {END.guard} AND (:token IS NULL OR token = :token)
        RETURNING job.id, task, given.state, queue, slice, due_at, expires_at, attempts,
            job.lost + given.lost, CASE WHEN token IS NOT NULL THEN given.outcome END, worker,
            started_at, taskqueues.now(), token, CASE WHEN :let_finish THEN token END,
            given.status, given.record, given.error, given.cause,
            CASE WHEN token IS NOT NULL THEN devices END,
            CASE WHEN :let_finish THEN lease_expires_at END),
    freed AS (
        DELETE FROM taskqueues.permits WHERE job_id = ANY(ARRAY(SELECT id FROM gone)) RETURNING 1)
    INSERT INTO taskqueues.ended_jobs (
        id, task, state, queue, slice, due_at, expires_at, attempts, lost, outcome, worker,
        started_at, ended_at, attempt_token, token, status, result, error, cause, devices,
        runs_until)
    SELECT * FROM gone
    RETURNING id, (SELECT on_end FROM taskqueues.payloads WHERE id = ended_jobs.id),
        {IS_MEMBER.format(id="ended_jobs.id")} AS is_member, EXISTS (SELECT FROM freed) AS freed
    """,
    BY_PROBES,
    **dict.fromkeys(("ids", "states", "outcomes", "statuses", "records"), "text[]"),
    errors="text[]",
    causes="text[]",
    losses="int[]",
    token="uuid",
    let_finish="boolean",
)


class Ended(NamedTuple):
    end: End
    on_end: str | None
    is_member: bool


def end(sql: Sql, ends: Sequence[End], token: str | None, let_finish: bool) -> list[Ended]:
    if not ends:
        return []
    by_id = {each.ending.id: each for each in ends}
    errors = [sql.storable(each.ending.error) for each in ends]
    params = {
        "ids": [each.ending.id for each in ends],
        "states": [each.state for each in ends],
        "outcomes": [each.ending.outcome for each in ends],
        "losses": [each.lost for each in ends],
        "statuses": [each.result.status for each in ends],
        "records": [each.result.record for each in ends],
        "errors": errors,
        "causes": [error and cause_in(error) for error in errors],
        "token": token,
        "let_finish": let_finish,
    }
    rows = sql.fetch(_END, params).rows
    if any(freed for *_, freed in rows):
        sql.wake_relays({PERMIT_FREED})
    return [Ended(by_id[job_id], on_end, is_member) for job_id, on_end, is_member, _ in rows]
