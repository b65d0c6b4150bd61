"""Renewing the leases of running jobs, and finding the leases that have expired.

A lease is the time until which a worker owns a job. The worker's heartbeat keeps extending it. If
it expires, a relay requeues the job (`relay/recovery/reaper.py`), and terminates any transaction
that the old attempt has left open.
"""

import random
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.marks import Mark, disconnecting
from taskqueues.db.sql import BY_INDEX, Sql, Transaction
from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.attempts import Delivery, Lease, Leases
from taskqueues.model.grants import SEPARATOR
from taskqueues.store.flow_control import kept_places
from taskqueues.store.flow_control.flows import PERMIT_FREED
from taskqueues.store.lifecycle.transitions import QUEUED, RUNNING, is_in
from taskqueues.store.presence import GATEWAY

# Passed to `wake_relays` instead of a queue's name, to say that a running job has been ended. The
# relay then asks its worker to renew now, and so to find out. No queue can have this name.
TASK_STOPPING = "\r"

_OURS = "id = ANY(:ids) AND token = ANY(CAST(:tokens AS uuid[]))"
_STOPPING = """
    FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND attempt_token = ANY(CAST(:tokens AS uuid[]))
        AND num_nonnulls(runs_until) = 1
"""

_EXTEND = """
    UPDATE taskqueues.live_jobs
    SET lease_expires_at = taskqueues.now() + :lease * interval '1 second', renewed = true,
        unconfirmed = false, worker_stopping = :stopping
"""
# Even an expired lease can be renewed: as long as the row holds our token, no relay has requeued
# the job. For a cancelled job whose task is still running, this extends `runs_until` instead.
#
# It skips locked rows, so that one frozen commit cannot hold up all of a worker's leases. The last
# column is true for a skipped row whose lease should not wait for the next renewal.
_RENEW = text(f"""{BY_INDEX}
    WITH renewed AS ({_EXTEND}
        WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.live_jobs WHERE {_OURS} FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id),
    stopping AS (
        UPDATE taskqueues.ended_jobs
        SET runs_until = taskqueues.now() + :lease * interval '1 second'
        WHERE id = ANY(ARRAY(SELECT id {_STOPPING} FOR UPDATE SKIP LOCKED)))
    SELECT CAST(token AS text), id, '{Lease.HELD.name}', id NOT IN (SELECT id FROM renewed)
        AND lease_expires_at < taskqueues.now() + :lease * interval '0.75 seconds'
    FROM taskqueues.live_jobs WHERE {_OURS}
    UNION ALL
    SELECT CAST(attempt_token AS text), id,
        CASE WHEN token IS NULL THEN '{Lease.TERMINATED.name}' ELSE '{Lease.CANCELLED.name}' END,
        false
    FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND attempt_token = ANY(CAST(:tokens AS uuid[]))
        AND state IN ('cancelled', 'expired')
""")
_RENEW_LOCKED = text(f"""{BY_INDEX} SET LOCAL lock_timeout = :milliseconds;
    {_EXTEND} WHERE id = :id AND token = CAST(:token AS uuid)
""")
_STOPPED = text(f"""{BY_INDEX}
    UPDATE taskqueues.ended_jobs SET runs_until = NULL WHERE id = ANY(ARRAY(SELECT id {_STOPPING}))
    RETURNING id, order_key IS NOT NULL AND taskqueues.release_keys(ARRAY[order_key])
""")
_POSTPONE = text(f"""{BY_INDEX}
    UPDATE taskqueues.live_jobs SET held_until = taskqueues.now() + :lease * interval '1 second'
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs
        WHERE id = ANY(:ids) AND generation = ANY(:generations) AND {is_in(QUEUED)}
        FOR UPDATE SKIP LOCKED))
""")
# The UPDATE changes no row. It makes this statement fail or block whenever a worker's renewal
# would, so the reaper can tell whether workers were able to renew.
_CONTACT = text(f"""{BY_INDEX}
    WITH probe AS (UPDATE taskqueues.live_jobs SET renewed = true WHERE false)
    SELECT taskqueues.now() AS now, pg_postmaster_start_time() AS server_start, EXISTS (
        SELECT FROM taskqueues.live_jobs
        WHERE {is_in(RUNNING)} AND lease_expires_at < taskqueues.now()) AS any_lapsed, EXISTS (
        SELECT FROM taskqueues.presence
        WHERE role = '{GATEWAY}' AND alive_until > taskqueues.now()) AS has_gateway
""")
_LOCK_LAPSED = text(f"""{BY_INDEX}
    SELECT id, worker_stopping, unconfirmed FROM taskqueues.live_jobs
    WHERE {is_in(RUNNING)}
        AND lease_expires_at < CASE
            WHEN strpos(worker, '{SEPARATOR}') > 0 THEN :remote ELSE :cutoff END
    LIMIT :limit FOR UPDATE SKIP LOCKED
""")
_ORPHANS_MARKS = text(f"""{BY_INDEX}
    SELECT CAST(objid AS bigint), statement_timestamp() FROM pg_locks
    WHERE locktype = 'advisory' AND classid = {Mark.JOB.value} AND objid NOT IN (
        SELECT CAST(hashtext(CAST(token AS text)) AS oid)
        FROM taskqueues.live_jobs WHERE {is_in(RUNNING)})
""")
# Skip the transactions that were under a second old when `_ORPHANS_MARKS` ran. `pg_locks` is newer
# than that statement's snapshot. So it can show the transaction of a job that was claimed a moment
# ago, which would wrongly look like an orphan.
_DISCONNECT_ORPHANS = disconnecting(
    Mark.JOB,
    "CAST(held.objid AS bigint) = ANY(:marks) AND backend.xact_start < :seen - interval '1 second'",
)


class Contact(NamedTuple):
    now: datetime
    server_start: datetime
    any_lapsed: bool
    has_gateway: bool


class Lapsed(NamedTuple):
    id: str
    worker_stopping: bool
    unconfirmed: bool


def renew(
    sql: Sql, deliveries: Collection[Delivery], lease: float, *, stopping: bool = False
) -> Leases:
    """Extend the leases of these deliveries' jobs, and return the status of each.

    `stopping` records that the worker is shutting down.
    """
    params = {
        "ids": [job_id for delivery in deliveries for job_id in delivery.ids],
        "tokens": list({delivery.token for delivery in deliveries}),
    }
    terms = {"lease": lease, "stopping": stopping}
    rows = sql.fetch(_RENEW, params | terms).rows
    # A job that reports its progress without a pause keeps its row locked nearly all the time. So
    # wait in line for each such row, but for no more than a sixth of a lease in all.
    locked = [(token, job_id) for token, job_id, _, is_due in rows if is_due]
    deadline = time.monotonic() + lease / 6
    for token, job_id in random.sample(locked, len(locked)):
        if (milliseconds := int(1000 * (deadline - time.monotonic()) / 2)) > 0:
            with suppress(DatabaseUnavailable):
                sql.execute(
                    _RENEW_LOCKED, id=job_id, token=token, milliseconds=milliseconds, **terms
                )
    return {(token, job_id): Lease[name] for token, job_id, name, _ in rows}


def note_stopped(sql: Sql, token: str, ids: Collection[str]) -> None:
    """Record that these jobs' tasks have stopped. This matters only if a job was cancelled."""
    if ids:
        has_released = sql.mapping(dict[str, bool], _STOPPED, ids=list(ids), tokens=[token])
        kept_places.free(sql, has_released)
        if any(has_released.values()):
            sql.wake_relays({PERMIT_FREED})


def postpone(sql: Sql, deliveries: Collection[Delivery], lease: float) -> None:
    """Record that a worker is delaying these messages, as it does for Celery's `rate_limit`.

    Otherwise the relay would find them missing from Redis, and send them again.
    """
    ids = [job_id for delivery in deliveries for job_id in delivery.ids]
    generations = [number for delivery in deliveries for number in delivery.generations]
    sql.execute(_POSTPONE, ids=ids, generations=generations, lease=lease)


def contact(sql: Sql) -> Contact:
    """Check that PostgreSQL accepts lease renewals, and return what the reaper needs to know."""
    return sql.rows(Contact, _CONTACT)[0]


def lock_lapsed(
    transaction: Transaction, cutoff: datetime, remote: datetime, limit: int
) -> list[Lapsed]:
    """Lock and return up to `limit` running jobs whose leases expired before `cutoff`.

    For the jobs of remote workers, the cutoff is `remote` instead.
    """
    return transaction.rows(Lapsed, _LOCK_LAPSED, cutoff=cutoff, remote=remote, limit=limit)


def disconnect_orphans(sql: Sql) -> int:
    """Terminate the open transactions of tasks that have lost their jobs, and return how many.

    They can never commit, and their locks would block the jobs' next attempts. See `db/marks.py`.
    """
    if not (found := sql.mapping(dict[int, datetime], _ORPHANS_MARKS)):
        return 0
    return sql.value(int, _DISCONNECT_ORPHANS, marks=list(found), seen=min(found.values())) or 0
