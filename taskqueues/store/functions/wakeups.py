"""Waking suspended jobs whose wait may be over. This package's docstring explains the design."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.store.lifecycle.run_now import make_due

# Passed to `wake_relays` instead of a queue's name, to say that `wakeups` has a new row. No queue
# can have this name.
WAKEUP_ADDED = "\t"

_WAKEUPS, _JOBS_EACH = 50, 200

_ADD = text("""
    INSERT INTO taskqueues.wakeups (target, job_id)
    SELECT unnest(CAST(:targets AS text[])), CAST(:job_id AS text)
""")
# Takes a batch of wake-ups, and returns up to `_JOBS_EACH` waiting jobs for each. If a target may
# have more, its wake-up is requeued at the back, so that a popular event does not delay the others.
_TAKE = text(f"""{BY_PROBES}
    WITH taken AS (
        DELETE FROM taskqueues.wakeups WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.wakeups ORDER BY id LIMIT {_WAKEUPS} FOR UPDATE SKIP LOCKED))
        RETURNING target, ARRAY(
            (
                SELECT job_id FROM taskqueues.awaited
                WHERE wakeups.job_id IS NULL AND target = wakeups.target AND job_id > after_job_id
                ORDER BY job_id LIMIT {_JOBS_EACH})
            UNION ALL (
                SELECT job_id FROM taskqueues.awaited
                WHERE target = wakeups.target AND job_id = wakeups.job_id LIMIT 1)) AS ids),
    rest AS (
        INSERT INTO taskqueues.wakeups (target, after_job_id)
        SELECT target, ids[{_JOBS_EACH}] FROM taken WHERE cardinality(ids) = {_JOBS_EACH})
    SELECT ids FROM taken
""")
_LOCK = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) ORDER BY id FOR UPDATE
""")


def add(sql: Sql, targets: Sequence[str], job_id: str | None = None) -> None:
    """Ask a relay to wake the jobs that wait for these targets, or only the one with `job_id`."""
    if targets:
        sql.execute(_ADD, targets=list(targets), job_id=job_id)
        sql.wake_relays({WAKEUP_ADDED})


def deliver_some(transaction: Transaction) -> bool:
    """Process one batch of wake-ups, making their jobs due. Return False if there were none."""
    pages = transaction.values(list[str], _TAKE)
    if ids := [job_id for page in pages for job_id in page]:
        make_due(transaction, transaction.values(str, _LOCK, ids=ids))
    return bool(pages)
