"""Ending jobs: moving their rows from `live_jobs` to `ended_jobs`, and freeing their permits.

The SQL is in `attempts.sql`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import Sql
from taskqueues.model.attempts import Claim, Delivery
from taskqueues.model.text import cause_in
from taskqueues.store.flow_control.flows import PERMIT_FREED
from taskqueues.store.functions.saved import HAS_SENT
from taskqueues.store.lifecycle.add import as_json
from taskqueues.store.lifecycle.claim import CLAIM_JOBS, CLAIM_TYPES, claim_params, in_order
from taskqueues.store.lifecycle.costs import End
from taskqueues.store.workflows.chords import IS_MEMBER

_END_JOBS = """taskqueues.end_jobs(:ids, :states, :outcomes, :losses, :statuses, :records,
    :errors, :causes, :token, :let_finish)"""
_TYPES = {
    **dict.fromkeys(("ids", "states", "outcomes", "statuses", "records"), "text[]"),
    **dict.fromkeys(("errors", "causes"), "text[]"),
    "losses": "int[]",
    "token": "uuid",
    "let_finish": "boolean",
}
_END = Prepared("end", f"SELECT *, NULL, false, false FROM {_END_JOBS}", None, **_TYPES)
_END_WITH_DEPENDANTS = Prepared(
    "end_with_dependants",
    f"""
    SELECT job.*, (SELECT on_end FROM taskqueues.payloads WHERE id = job.id),
        {IS_MEMBER.format(id="job.id")}, {HAS_SENT.format(id="job.id")}
    FROM {_END_JOBS} AS job
    """,
    **_TYPES,
)
# The jobs are ended first, so that the claim can have their permits. `ended` is repeated in every
# row, so it lists the ids only in the rare case that some are missing.
_END_AND_CLAIM = Prepared(
    "end_and_claim",
    f"""
    SELECT ended.*, claim.* FROM (
        SELECT CASE WHEN count(*) < cardinality(:ids) THEN coalesce(array_agg(id), '{{}}') END,
            bool_or(frees_others),
            CASE WHEN :steps IS NOT NULL
                THEN taskqueues.add_next_steps(:steps, :step_ids, count(*) = cardinality(:ids)) END
        FROM {_END_JOBS}) AS ended
    LEFT JOIN {CLAIM_JOBS} AS claim ON true
    """,
    None,
    steps="text",
    step_ids="text[]",
    **_TYPES,
    **CLAIM_TYPES,
)


class Ended(NamedTuple):
    end: End
    on_end: str | None
    is_member: bool
    # True if it has called or deferred other jobs.
    has_sent: bool


def end(sql: Sql, ends: Sequence[End], token: str | None, let_finish: bool) -> list[Ended]:
    if not ends:
        return []
    by_id = {each.ending.id: each for each in ends}
    statement = _END_WITH_DEPENDANTS if any(x.ending.has_dependants for x in ends) else _END
    rows = sql.fetch(statement, _params(sql, ends, token, let_finish)).rows
    if rows and rows[0][1]:
        sql.wake_relays({PERMIT_FREED})
    return [Ended(by_id[job_id], *dependants) for job_id, _, *dependants in rows]


def end_and_claim(
    sql: Sql, ends: Sequence[End], token: str, upcoming: Delivery, lease: float
) -> tuple[set[str], list[Claim]]:
    """End jobs that have no dependants, add their next steps, and claim others, in one statement.

    Return the ids of the jobs that were still running under `token`, and the new claims.
    """
    params = _params(sql, ends, token, False) | claim_params(upcoming, lease)
    steps = [job for x in ends if x.ending.follow_ups for job in x.ending.follow_ups.jobs]
    params |= {"steps": as_json(steps) if steps else None, "step_ids": [job.id for job in steps]}
    rows = sql.fetch(_END_AND_CLAIM, params).rows
    claims = in_order([Claim._make(row[3:]) for row in rows if row[3]], upcoming.ids)
    # A step that has just been claimed needs no relay.
    claimed = {claim.id for claim in claims} if steps else ()
    sql.wake_relays({job.queue for job in steps if job.id not in claimed})
    only_some, frees_others = rows[0][:2]
    if frees_others:
        sql.wake_relays({PERMIT_FREED})
    ended = {each.ending.id for each in ends} if only_some is None else set(only_some)
    return ended, claims


def _params(
    sql: Sql, ends: Sequence[End], token: str | None, let_finish: bool
) -> dict[str, object]:
    # Rows are locked in this order. A cancel also goes by id, so the two cannot deadlock.
    ends = sorted(ends, key=lambda each: each.ending.id)
    errors = [each.ending.error and sql.storable(each.ending.error) for each in ends]
    return {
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
