"""Claiming jobs: marking them as running, for the worker that has taken their tickets.

The claim writes the delivery's token and a lease into each job's row (see `model/attempts.py`).
Only one claim can succeed, so duplicate tickets are harmless. The claim also makes the exact check
of limits and pauses, which the relay only estimates. Its SQL is in `attempts.sql`.
"""

import json
import time
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.blocking import sleep
from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Claim, Delivery
from taskqueues.store.flow_control.flows import FLOW_NOW, IS_GATED
from taskqueues.store.functions.saved import HAS_SENT
from taskqueues.store.lifecycle.transitions import CLAIM
from taskqueues.store.workflows.chords import IS_MEMBER

_LOCK_PAUSES = (0.002, 0.01, 0.04, 0.15, 0.3)
# After a limit has refused a claim, the worker keeps retrying for this fraction of the time that
# the ticket had waited, but for at most so many seconds, and with this pause between tries.
_RETRY_FRACTION, _LONGEST_RETRY, _RETRY_PAUSE = 0.2, 10, 0.05

CLAIM_JOBS = """taskqueues.claim_jobs(:claim_ids, :generations, :tasks, :max_lost, :claim_token,
    :worker, :lease, :matched_queue, :devices, :is_unconfirmed, :shares_process, :starts_at_once)"""
CLAIM_TYPES = {
    **dict.fromkeys(("claim_ids", "tasks"), "text[]"),
    **dict.fromkeys(("max_lost", "devices"), "jsonb"),
    **dict.fromkeys(("worker", "matched_queue"), "text"),
    "generations": "bigint[]",
    "claim_token": "uuid",
    "lease": "float8",
    **dict.fromkeys(("is_unconfirmed", "shares_process", "starts_at_once"), "boolean"),
}
_CLAIM = Prepared("claim", f"SELECT * FROM {CLAIM_JOBS}", None, **CLAIM_TYPES)

_HELD = text(f"""{BY_PROBES}
    SELECT id, job.task, CAST(token AS text), attempts AS number, queue, job.priority, slice,
        CAST(route AS text) AS plan, expires_at,
        on_end IS NOT NULL OR {IS_MEMBER.format(id="job.id")} OR {HAS_SENT.format(id="job.id")}
            AS has_dependants,
        lost + setbacks > 0 AS redelivered, bytes, tags, weight, envelope, body
    FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads USING (id)
    WHERE id = ANY(:ids) AND token = :token
""")

_CLAIMABLE = f"""
    id = ANY(:claim_ids) AND {CLAIM.guard} AND generation = ANY(CAST(:generations AS bigint[]))
    AND (deadline_at IS NULL OR deadline_at > taskqueues.now())
    AND (NOT routed OR queue = :matched_queue)
"""
# A job that could still be claimed, and that no limit or pause has sent back, was skipped because
# another transaction had locked its row.
_LOCKED = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id),
        {FLOW_NOW}
    WHERE {_CLAIMABLE} AND (queued_at IS NOT NULL OR NOT {IS_GATED.format(flow="flow_now")})
""")
_WAITED_IF_REFUSED = text(f"""{BY_PROBES}
    SELECT date_part('epoch', taskqueues.now()) - :queued_at FROM taskqueues.live_jobs
    WHERE {_CLAIMABLE} AND refused LIMIT 1
""")


def claim(sql: Sql, delivery: Delivery, lease: float) -> tuple[list[Claim], list[str]]:
    """Claim the delivery's jobs. Return the claims in its order, and the ids of any locked jobs.

    A job is skipped if it has already been claimed, has ended or been rescheduled, is past its
    deadline, or needs dimensions that this worker does not match. A job is made pending again if it
    is paused, if its limits are full, or if an earlier job with its key has not ended. Repeating
    the call returns the same claims.

    A producer that enqueues a job's key again locks the job's row until it commits. If no job could
    be claimed because of that, retry for half a second, and then leave it to the relay's audit.
    """
    if not delivery.tickets:  # a chain's next step, which only its own settle may claim
        return held(sql, delivery.ids, delivery.token), []
    claims, locked = _claim_when_unlocked(sql, delivery, lease)
    if claims:
        return claims, locked
    # A limit may have refused the job because the ticket waited so long that its reservation
    # expired (see `flow_control/allowance.py`). The job would then be republished with a lasting
    # reservation, which ties up a place in the limit while the job waits for a worker all over
    # again. The limit may free up in a moment, so retry briefly first.
    params = claim_params(delivery, lease) | {"queued_at": delivery.tickets[0].queued_at}
    waited = sql.value(float, _WAITED_IF_REFUSED, **params) or 0
    deadline = time.monotonic() + min(waited * _RETRY_FRACTION, _LONGEST_RETRY)
    while not claims and time.monotonic() < deadline and sql.execute(_WAITED_IF_REFUSED, **params):
        sleep(_RETRY_PAUSE)
        claims, locked = _claim_when_unlocked(sql, delivery, lease)
    return claims, locked


def claim_once(sql: Sql, delivery: Delivery, lease: float) -> list[Claim]:
    """Claim those of the jobs that can be claimed at this moment, in one statement."""
    return in_order(sql.rows(Claim, _CLAIM, **claim_params(delivery, lease)), delivery.ids)


def held(sql: Sql, ids: Sequence[str], token: str) -> list[Claim]:
    """Return the claims of those of the jobs that are running under `token`."""
    return in_order(sql.rows(Claim, _HELD, ids=list(ids), token=token), ids)


def claim_params(delivery: Delivery, lease: float) -> dict[str, object]:
    return {
        "claim_ids": delivery.ids,
        "generations": delivery.generations,
        "tasks": list({ticket.task for ticket in delivery.tickets}),
        "max_lost": json.dumps(delivery.max_lost) if delivery.max_lost else None,
        "claim_token": delivery.token,
        "worker": delivery.worker,
        "lease": lease,
        "matched_queue": delivery.matched_queue,
        "devices": json.dumps(delivery.devices) if delivery.devices else None,
        "is_unconfirmed": delivery.is_unconfirmed,
        "shares_process": delivery.shares_process,
        "starts_at_once": delivery.starts_at_once,
    }


def in_order(claims: list[Claim], ids: Sequence[str]) -> list[Claim]:
    by_id = {job.id: job for job in claims}
    return [by_id.pop(job_id) for job_id in ids if job_id in by_id]


def _claim_when_unlocked(
    sql: Sql, delivery: Delivery, lease: float
) -> tuple[list[Claim], list[str]]:
    for pause in _LOCK_PAUSES:
        if len(claims := claim_once(sql, delivery, lease)) == len(delivery.ids):
            return claims, []
        # An earlier try may have claimed the others, if its answer was lost.
        claims = held(sql, delivery.ids, delivery.token)
        locked = sql.values(str, _LOCKED, **claim_params(delivery, lease))
        if claims or not locked:
            return claims, locked
        sleep(pause)
    return [], []
