"""Claiming jobs: marking them as running, for the worker that has received their message.

The claim writes the delivery's token and a lease into each job's row (see `model/attempts.py`).
Only one claim can succeed, so duplicate messages are harmless. The claim also makes the exact check
of limits and pauses, which the relay only estimates.
"""

import json
import time
from collections.abc import Mapping, Sequence

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Claim, Delivery
from taskqueues.store.flow_control.flows import FLOW_NOW, IS_GATED
from taskqueues.store.lifecycle.transitions import CLAIM
from taskqueues.store.workflows.chords import IS_MEMBER

_LOCK_PAUSES = (0.002, 0.01, 0.04, 0.15, 0.3)
# After a limit has refused a claim, the worker keeps retrying for this fraction of the time that
# the message had waited, but for at most so many seconds, and with this pause between tries.
_RETRY_FRACTION, _LONGEST_RETRY, _RETRY_PAUSE = 0.2, 10, 0.05
# If a remote worker never confirms a claim, the gateway's response may have been lost, so that does
# not count as a lost delivery. After this many setbacks it does count, because the job may be
# crashing its workers before they can confirm.
_FREE_SETBACKS = 3

_CLAIMABLE = f"""
    {CLAIM.guard} AND generation = ANY(:generations)
    AND (deadline_at IS NULL OR deadline_at > taskqueues.now())
    AND (NOT routed OR queue = :matched_queue)
"""
_IS_GATED = IS_GATED.format(flow="flow_now")
_AS_CLAIM = f"""
    job.id, CAST(token AS text), attempts AS number, queue, slice, CAST(route AS text) AS plan,
    expires_at, on_end IS NOT NULL OR {IS_MEMBER.format(id="job.id")} AS has_dependants,
    lost + setbacks > 0 AS redelivered, bytes, tags, weight,
    CASE WHEN :fetches_payloads THEN envelope ELSE '' END AS envelope,
    CASE WHEN :fetches_payloads THEN body ELSE '' END AS body
"""
_TYPES = {
    "ids": "text[]",
    "generations": "bigint[]",
    "token": "uuid",
    "matched_queue": "text",
    "fetches_payloads": "boolean",
}
_LEASE_TYPES = {
    "worker": "text",
    "lease": "float8",
    "devices": "jsonb",
    "max_lost": "int",
    "is_pack": "boolean",
    "is_unconfirmed": "boolean",
}
_LOCKED = f"FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND {_CLAIMABLE} FOR UPDATE SKIP LOCKED"
_TAKE_LEASE = f"""
    UPDATE taskqueues.live_jobs AS job
    SET token = :token, worker = :worker, attempts = attempts + 1, started_at = taskqueues.now(),
        lease_expires_at = taskqueues.now() + :lease * interval '1 second',
        queued_at = coalesce(queued_at, taskqueues.now()), devices = :devices, max_lost = :max_lost,
        batch_size = CASE WHEN :is_pack THEN job.batch_size ELSE 1 END,
        key_digest = NULL, deadline_at = NULL, refused = false, detour = NULL,
        unconfirmed = :is_unconfirmed AND setbacks < {_FREE_SETBACKS}
    FROM taskqueues.payloads AS payload WHERE payload.id = job.id
"""
# The fast path, for jobs to which no limit or pause can apply, as is true of most. PostgreSQL runs
# this in less time than it takes just to start the more complex `_CLAIM_ANY`.
_CLAIM_FREE_SQL = f"""
    {_TAKE_LEASE} AND job.id = ANY(ARRAY(SELECT id {_LOCKED}))
        AND NOT EXISTS (
            SELECT FROM taskqueues.task_rules WHERE task = job.task AND limits <> '{{}}')
        AND NOT EXISTS (
            SELECT FROM taskqueues.pauses
            WHERE coalesce(task, job.task) = job.task AND coalesce(queue, job.queue) = job.queue)
    RETURNING {_AS_CLAIM}
"""
_CLAIM_FREE = Prepared("claim_free", _CLAIM_FREE_SQL, BY_PROBES, **_TYPES, **_LEASE_TYPES)
_CLAIM_ANY = Prepared(
    "claim",
    f"""
    WITH locked AS MATERIALIZED (
        SELECT id, flow_now, {_IS_GATED} AS is_gated, due_at, generation
        FROM (SELECT id, task, queue, slice, due_at, generation {_LOCKED}) AS job
        JOIN taskqueues.payloads AS payload USING (id), {FLOW_NOW})
    {_TAKE_LEASE} AND job.id = ANY(ARRAY(SELECT id FROM locked WHERE NOT is_gated) || (
        SELECT taskqueues.admit(
            array_agg(id ORDER BY due_at, generation),
            array_agg(flow_now ORDER BY due_at, generation))
        FROM locked WHERE is_gated HAVING count(*) > 0))
    RETURNING {_AS_CLAIM}
    """,
    BY_PROBES,
    **_TYPES,
    **_LEASE_TYPES,
)
# Finds out why a claim returned fewer jobs than it asked for. A row that has our token was claimed
# by this try, or by an earlier try whose reply was lost. A row that is still claimable, and has no
# limit or pause, was skipped because another transaction had locked it.
_OURS_OR_LOCKED = Prepared(
    "claimed",
    f"""
    SELECT {_AS_CLAIM} FROM taskqueues.live_jobs AS job
        JOIN taskqueues.payloads AS payload USING (id), {FLOW_NOW},
        LATERAL (SELECT {_IS_GATED} AS is_gated) AS rules
    WHERE job.id = ANY(:ids) AND (token = :token OR ({_CLAIMABLE} AND NOT is_gated))
    """,
    BY_PROBES,
    **_TYPES,
)
_WAITED_IF_REFUSED = text(f"""{BY_PROBES}
    SELECT date_part('epoch', taskqueues.now()) - :queued_at FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND refused AND {_CLAIMABLE} AND :queued_at > 0 LIMIT 1
""")


def claim(sql: Sql, delivery: Delivery, lease: float) -> list[Claim]:
    """Claim the message's jobs, and return the claims in the message's order.

    A job is skipped if it has already been claimed, has ended or been rescheduled, is past its
    deadline, or needs dimensions that this worker does not match. A job that is paused, or whose
    limits are full, is made pending again.

    A producer that enqueues a job's key again locks the job's row until it commits. If no job could
    be claimed because of that, retry for half a second. A job that stays locked is skipped, and the
    relay sends it again.
    """
    devices = json.dumps(delivery.devices) if delivery.devices else None
    params = {**delivery._asdict(), "lease": lease, "devices": devices}
    claims = _try_claim(sql, delivery, params)
    # A limit may have refused the job because the message waited so long that its reservation
    # expired (see `flow_control/allowance.py`). The job would then be republished with a lasting
    # reservation, which ties up a place in the limit while the job waits for a worker all over
    # again. The limit may free up in a moment, so retry briefly first.
    waited = 0.0 if claims else sql.value(float, _WAITED_IF_REFUSED, **params) or 0
    deadline = time.monotonic() + min(waited * _RETRY_FRACTION, _LONGEST_RETRY)
    while not claims and time.monotonic() < deadline and sql.execute(_WAITED_IF_REFUSED, **params):
        time.sleep(_RETRY_PAUSE)
        claims = _try_claim(sql, delivery, params)
    return claims


def held(sql: Sql, job_id: str, token: str) -> Claim | None:
    """Return the claim, with the job's payload, if the job is still running under `token`."""
    where: dict[str, object] = {"generations": [], "matched_queue": None, "fetches_payloads": True}
    return sql.row(Claim, _OURS_OR_LOCKED, ids=[job_id], token=token, **where)


def _try_claim(sql: Sql, delivery: Delivery, params: Mapping[str, object]) -> list[Claim]:
    for pause in _LOCK_PAUSES:
        found = sql.rows(Claim, _CLAIM_FREE, **params)
        found = found or sql.rows(Claim, _CLAIM_ANY, **params)
        if len(found) < len(delivery.ids):
            found = sql.rows(Claim, _OURS_OR_LOCKED, **params)
        ours = [job for job in found if job.token == delivery.token]
        if ours or not found:
            return _in_order(ours, delivery.ids)
        time.sleep(pause)
    return []


def _in_order(claims: list[Claim], ids: Sequence[str]) -> list[Claim]:
    by_id = {job.id: job for job in claims}
    return [by_id.pop(job_id) for job_id in ids if job_id in by_id]
