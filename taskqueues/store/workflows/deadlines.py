"""Stopping the jobs and workflows that have passed their `deadline`.

A deadline is in the row of a job's payload or of a workflow. `deadline` is its length, and
`stop_at` is when it passes, or NULL once a relay has acted on it. A call's timeout is the deadline
of the called jobs' workflow.
"""

from collections.abc import Collection
from datetime import datetime
from functools import partial

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from taskqueues.db.errors import sqlstate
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
_PUT_OFF = [
    text(f"""{BY_PROBES}
        UPDATE taskqueues.{table} SET stop_at = taskqueues.now() + interval '1 second'
        WHERE id = ANY(:ids)
    """)
    for table in _TABLES
]
_SAVEPOINT = text("SAVEPOINT stopping; SET LOCAL lock_timeout = '200ms'")
_BACK_TO_SAVEPOINT = text("ROLLBACK TO SAVEPOINT stopping")
_LOCK_TIMEOUT = "55P03"
_OF = text(
    " UNION ALL ".join(
        f"SELECT deadline AS stop_in, stop_at FROM taskqueues.{table} WHERE id = :id"
        for table in _TABLES
    )
)


def stop_some(transaction: Transaction, settings: Settings) -> bool:
    """Act on one batch of the deadlines that have passed. Return False if there were none."""
    passed = transaction.fetch(_TAKE_PASSED, {}).rows
    live = {some_id: has_failed_fast for some_id, is_live, has_failed_fast in passed if is_live}
    # A producer's open transaction can lock a job that has a key. The others must not wait for it.
    if live and not _try_to_stop(transaction, settings, live):
        locked = [k for k, v in live.items() if not _try_to_stop(transaction, settings, {k: v})]
        for statement in _PUT_OFF:
            transaction.execute(statement, ids=locked)
    return bool(passed)


def _try_to_stop(transaction: Transaction, settings: Settings, live: dict[str, bool]) -> bool:
    transaction.execute(_SAVEPOINT)
    try:
        _stop(transaction, settings, live)
    except DBAPIError as error:
        if sqlstate(error) != _LOCK_TIMEOUT:
            raise
        transaction.execute(_BACK_TO_SAVEPOINT)
        return False
    return True


def _stop(transaction: Transaction, settings: Settings, live: dict[str, bool]) -> None:
    """`live` says for each id whether it is that of a call that has failed fast."""
    for call in (each for each in live if each.startswith(CALL)):
        error = error_results.timeout("the called jobs did not end in time")
        outcome = Outcome.CANCELLED if live[call] else Outcome.EXPIRED
        stop_call(transaction, settings, call, outcome, error, not live[call])
    if overdue := [each for each in live if not each.startswith(CALL)]:
        find_ids = partial(descendants, transaction, overdue)
        if stop_all(transaction, settings, find_ids, Outcome.EXPIRED, "its deadline has passed"):
            terminate_tasks(transaction, find_ids())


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
