"""The jobs that were claimed together with others, and may not have begun yet.

Such a job's row has `in_company` set. Within a tenth of a second it has either ended, or been
*given back*, which undoes its claim and leaves no trace, or is known to be running alone.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from taskqueues.blocking import sleep
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.attempts import Delivery
from taskqueues.store.lifecycle.leases import note_stopped
from taskqueues.store.lifecycle.transitions import GIVE_BACK, RUNNING, is_in

# How long `wait_until_begun` waits at most, and how often it looks.
_LONGEST_WAIT, _PAUSE = 0.5, 0.01

# Rows are locked in the order of their ids, as `conclude` and a cancel lock them. A job that is
# still queued counts too, since the worker may have its ticket. But a producer that enqueues its
# key again can lock it for a long time, so it is then left to the relay's audit.
_GIVE_BACK = text(f"""{BY_PROBES}
    WITH claimed AS MATERIALIZED (
        SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND token = :token
        ORDER BY id FOR UPDATE),
    queued AS MATERIALIZED (
        SELECT id FROM taskqueues.live_jobs
        WHERE id = ANY(:ids) AND {GIVE_BACK.guard} AND token IS NULL
            AND generation = ANY(:generations)
        FOR UPDATE SKIP LOCKED),
    locked (id, was_claimed) AS (
        SELECT id, true FROM claimed UNION ALL SELECT id, false FROM queued),
    job AS (
        UPDATE taskqueues.live_jobs AS job
        SET token = NULL, lease_expires_at = NULL, renewed = false, worker_stopping = false,
            attempts = attempts - CAST(was_claimed AS int), queued_at = taskqueues.now(),
            deadline_at = CASE WHEN was_claimed THEN deadline_before_claim ELSE deadline_at END,
            held_until = CASE WHEN was_claimed THEN held_until END,
            detour = NULL, (worker, started_at, devices) = (
                SELECT worker, started_at, devices FROM taskqueues.attempts
                WHERE job_id = job.id AND number = job.attempts - CAST(was_claimed AS int))
        FROM locked WHERE job.id = locked.id
        RETURNING job.id, generation, attempts,
            was_claimed AND attempts = 0 AND order_key IS NOT NULL AS had_key),
    freed AS (DELETE FROM taskqueues.permits USING job WHERE job_id = id AND attempt > attempts)
    SELECT id, generation, had_key FROM job
""")
# While a job was claimed, a new job may have taken its key. That one then runs after it.
_RESTORE_KEYS = text(f"""{BY_PROBES} SET LOCAL lock_timeout = '10ms';
    UPDATE taskqueues.live_jobs AS job SET key_digest = order_key
    WHERE id = ANY(:ids) AND token IS NULL
        AND NOT EXISTS (SELECT FROM taskqueues.live_jobs WHERE key_digest = job.order_key)
        AND NOT EXISTS (
            SELECT FROM taskqueues.live_jobs WHERE order_key = job.order_key AND id <> job.id)
""")
_ALONE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET in_company = false WHERE id = :id AND token = :token RETURNING 1
""")
_IN_COMPANY = f"""{BY_PROBES}
    SELECT id FROM taskqueues.live_jobs WHERE {{which}} AND in_company
        AND started_at > taskqueues.now() - interval '{_LONGEST_WAIT} seconds'
"""
_ALL_IN_COMPANY = text(_IN_COMPANY.format(which=is_in(RUNNING)))
_SOME_IN_COMPANY = text(_IN_COMPANY.format(which="id = ANY(:ids) AND token IS NOT NULL"))


def give_back(sql: Sql, delivery: Delivery, ids: Sequence[str]) -> dict[str, int]:
    """Make the jobs queued again, and return their generations. The caller must push tickets."""
    note_stopped(sql, delivery.token, ids)  # some may have been cancelled since their claim
    params = {"ids": list(ids), "token": delivery.token, "generations": delivery.generations}
    rows = sql.fetch(_GIVE_BACK, params).rows
    keyed = [job_id for job_id, _, had_key in rows if had_key]
    # If a new job with one of the keys is not committed yet, the statement fails. Try each alone.
    if keyed and not _restore_keys(sql, keyed):
        for job_id in keyed:
            _restore_keys(sql, [job_id])
    return {job_id: generation for job_id, generation, _ in rows}


def mark_running_alone(sql: Sql, job_id: str, token: str) -> bool:
    """Record that this job has begun, so that a loss counts against it. Say whether it is ours."""
    return bool(sql.execute(_ALONE, id=job_id, token=token))


def wait_until_begun(sql: Sql, ids: Sequence[str] | None = None) -> None:
    """Wait until the jobs that are claimed now have begun, or have been given back.

    With `ids`, consider only those jobs.
    """
    deadline = time.monotonic() + _LONGEST_WAIT
    statement = _ALL_IN_COMPANY if ids is None else _SOME_IN_COMPANY
    waiting = sql.values(str, statement, ids=list(ids or ()))
    while waiting and time.monotonic() < deadline:
        sleep(_PAUSE)
        waiting = sql.values(str, _SOME_IN_COMPANY, ids=waiting)


def _restore_keys(sql: Sql, ids: list[str]) -> bool:
    with suppress(IntegrityError, DatabaseUnavailable):
        sql.execute(_RESTORE_KEYS, ids=ids)
        return True
    return False
