"""Stopping the jobs and workflows that have passed their `deadline`.

A deadline is in the row of a job's payload or of a workflow. `deadline` is its length, and
`stop_at` is when it passes, or NULL once a relay has acted on it. A call's timeout is the deadline
of the called jobs' workflow.
"""

from collections.abc import Collection
from datetime import datetime
from functools import partial

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model import error_results
from taskqueues.model.attempts import Outcome
from taskqueues.model.records import Deadline
from taskqueues.model.saved import CALL
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.cancel import stop_call, terminate_tasks
from taskqueues.store.lifecycle.conclude import stop_all
from taskqueues.store.workflows.families import descendants
from taskqueues.store.workflows.queries import enclosing

_BATCH_SIZE = 200
_TABLES = ("payloads", "workflows")

_TAKE = f"""
    UPDATE taskqueues.{{0}} SET stop_at = NULL WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.{{0}} WHERE stop_at <= taskqueues.now()
        ORDER BY stop_at LIMIT {_BATCH_SIZE} FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id
"""
# Most deadlines pass after their work has ended. `is_live` spares the search of those.
_TAKE_PASSED = text(f"""{BY_PROBES}
    WITH job AS ({_TAKE.format("payloads")}), workflow AS ({_TAKE.format("workflows")})
    SELECT id, (SELECT true FROM taskqueues.live_jobs WHERE id = job.id) AS is_live, false FROM job
    UNION ALL
    SELECT id, coalesce(waiting > 0, true), error IS NOT NULL
    FROM workflow LEFT JOIN taskqueues.chords USING (id)
""")
_RESTART = [
    text(f"""{BY_PROBES}
        UPDATE taskqueues.{table} SET stop_at = taskqueues.now() + deadline * interval '1 second'
        WHERE id = ANY(:ids) AND num_nonnulls(deadline, stop_at) > 0
    """)
    for table in _TABLES
]
_OF = text(
    " UNION ALL ".join(
        f"SELECT deadline AS stop_in, stop_at FROM taskqueues.{table} WHERE id = :id"
        for table in _TABLES
    )
)


def stop_some(transaction: Transaction, settings: Settings) -> bool:
    """Act on one batch of the deadlines that have passed. Return False if there were none."""
    passed, overdue = transaction.fetch(_TAKE_PASSED, {}).rows, []
    for some_id, _, has_failed_fast in (row for row in passed if row[1]):
        if some_id.startswith(CALL):
            error = error_results.timeout("the called jobs did not end in time")
            outcome = Outcome.CANCELLED if has_failed_fast else Outcome.EXPIRED
            stop_call(transaction, settings, some_id, outcome, error, not has_failed_fast)
        else:
            overdue.append(some_id)
    if overdue:
        find_ids = partial(descendants, transaction, overdue)
        if stop_all(transaction, settings, find_ids, Outcome.EXPIRED, "its deadline has passed"):
            terminate_tasks(transaction, find_ids())
    return bool(passed)


def restart(sql: Sql, ids: Collection[str]) -> None:
    """Give these jobs and workflows their whole time again."""
    for statement in _RESTART:
        sql.execute(statement, ids=list(ids))


def of(sql: Sql, some_id: str) -> Deadline:
    return sql.row(Deadline, _OF, id=some_id) or Deadline()


def next_for(sql: Sql, job_id: str) -> datetime | None:
    """Return when the job is stopped by its own deadline, its canvas's, or its call's timeout."""
    times = (of(sql, each).stop_at for each in (job_id, *enclosing(sql, [job_id])))
    return min(filter(None, times), default=None)
