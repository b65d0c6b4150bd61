"""Making the jobs due whose wait may be over."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.store.lifecycle.run_now import make_due

# Relays are told this in place of a queue's name, which cannot hold a tab.
WAKEUP_ADDED = "\t"

_WAKEUPS, _JOBS_EACH = 50, 200

_ADD = text("INSERT INTO taskqueues.wakeups (target) SELECT unnest(CAST(:targets AS text[]))")
# A target with more waiters than fit goes to the back, so that it holds up no other.
_TAKE = text(f"""{BY_PROBES}
    WITH taken AS (
        DELETE FROM taskqueues.wakeups WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.wakeups ORDER BY id LIMIT {_WAKEUPS} FOR UPDATE SKIP LOCKED))
        RETURNING target, ARRAY(
            SELECT job_id FROM taskqueues.saved
            WHERE target = wakeups.target AND job_id > after_job_id AND ended_at IS NULL
            ORDER BY job_id LIMIT {_JOBS_EACH}) AS ids),
    rest AS (
        INSERT INTO taskqueues.wakeups (target, after_job_id)
        SELECT target, ids[{_JOBS_EACH}] FROM taken WHERE cardinality(ids) = {_JOBS_EACH})
    SELECT ids FROM taken
""")
_LOCK = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.live_jobs WHERE id = ANY(:ids) ORDER BY id FOR UPDATE
""")


def add(sql: Sql, targets: Sequence[str]) -> None:
    if targets:
        sql.execute(_ADD, targets=list(targets))
        sql.wake_relays({WAKEUP_ADDED})


def deliver_some(transaction: Transaction) -> bool:
    """Return whether there were any."""
    pages = transaction.values(list[str], _TAKE)
    if ids := [job_id for page in pages for job_id in page]:
        make_due(transaction, transaction.values(str, _LOCK, ids=ids))
    return bool(pages)
