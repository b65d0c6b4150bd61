"""Beginning and ending a job's waits: its calls, its sleeps and its waits for events."""

from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db import clock
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.attempts import Claim
from taskqueues.model.parsing.durations import CENTURY
from taskqueues.model.saved import Kind, Saved, Wait
from taskqueues.store.functions.answers import answer_to, is_over
from taskqueues.store.functions.saved import COLUMNS
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.workflows import chords

_FENCE = text(f"""{BY_PROBES}
    SELECT 1 FROM taskqueues.live_jobs WHERE id = :id AND token = :token FOR SHARE
""")
_BEGIN = text(f"""
    INSERT INTO taskqueues.saved (job_id, name, kind, number, target, started_at, ends_by)
    VALUES (:id, :name, :kind, :number, :target, taskqueues.now(),
        taskqueues.now() + CAST(:seconds AS float8) * interval '1 second')
    ON CONFLICT (job_id, name) DO UPDATE SET error = NULL, ends_by = excluded.ends_by
    RETURNING {COLUMNS}
""")
_FIND = text(f"SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id AND name = :name")
_END = text(f"""
    UPDATE taskqueues.saved SET value = :value, error = :error, ended_at = taskqueues.now()
    WHERE job_id = :id AND name = :name RETURNING {COLUMNS}
""")
# The error is kept for operators to see, until a retry of the job reaches this wait again.
_REOPEN = text(f"""{BY_PROBES}
    UPDATE taskqueues.saved SET ended_at = NULL WHERE job_id = :id AND name = ANY(:names)
""")
_OPEN_CALLS = text(f"""{BY_PROBES}
    SELECT target FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND kind = '{Kind.CALL}' AND ended_at IS NULL
        AND (SELECT state <> 'succeeded' FROM taskqueues.ended_jobs WHERE id = job_id)
""")


def ask(transaction: Transaction, claim: Claim, wait: Wait, max_bytes: int) -> Saved | None:
    """Record the wait if it is new, end it if it is over, and return its row.

    Return None if the job is no longer running under the claim.
    """
    if not transaction.execute(_FENCE, id=claim.id, token=claim.token):
        return None
    which = {"id": claim.id, "name": wait.name}
    saved = transaction.row(Saved, _FIND, **which)
    if saved is None or (saved.error and not saved.ended_at):
        terms = {name: getattr(wait, name) for name in ("kind", "number", "target", "seconds")}
        [saved] = transaction.rows(Saved, _BEGIN, **which, **terms)
        if wait.writes:
            write(transaction, wait.writes)
    if saved.ended_at or not is_over(transaction, claim.id, saved, clock.now(transaction)):
        return saved
    answer = answer_to(transaction, claim.id, saved, max_bytes)
    if saved.kind == Kind.CALL and saved.target and not answer.error:
        # The caller now has the result, so allow the called jobs to be pruned.
        chords.close(transaction, saved.target, started=True)
    return transaction.row(Saved, _END, **which, **answer._asdict())


def seconds_left(sql: Sql, job_id: str, name: str) -> float:
    """Return how long to suspend the job if nothing wakes it, or 0 if its wait is already over.

    The caller must have locked the job's row, or a wake-up could be missed.
    """
    wait, now = sql.row(Saved, _FIND, id=job_id, name=name), clock.now(sql)
    if wait is None or wait.ended_at or is_over(sql, job_id, wait, now):
        return 0
    return (wait.ends_by - now).total_seconds() if wait.ends_by else CENTURY


def reopen(sql: Sql, job_id: str, names: Sequence[str]) -> None:
    """Reopen the waits whose errors made the job fail.

    If the job is retried, it then waits again, instead of replaying the saved error.
    """
    if names:
        sql.execute(_REOPEN, id=job_id, names=list(names))


def failed_callees(sql: Sql, job_ids: Sequence[str]) -> list[str]:
    """For jobs that ended unsuccessfully during a call, return the called jobs that failed."""
    calls = sql.values(str, _OPEN_CALLS, ids=list(job_ids))
    return [member for call in calls for member in chords.failed_members(sql, call)]
