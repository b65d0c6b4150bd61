"""Storing and reading a job's checkpoint and parts. They are deleted together with the job."""

import json
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.attempts import Claim
from taskqueues.model.records import RETRIED
from taskqueues.model.saved import OWNED, Kind, Saved

COLUMNS = ", ".join(Saved._fields)
# An SQL condition for a job that has called or deferred other jobs. `attempts.sql` has it too.
HAS_SENT = f"""(
    SELECT true FROM taskqueues.saved
    WHERE job_id = {{id}} AND kind IN ('{Kind.CALL}', '{Kind.DEFER}') LIMIT 1) IS NOT NULL
"""

# The row is saved only if the job still has our token. FOR KEY SHARE keeps the job from being
# cancelled or requeued until this has committed, since those lock its row FOR UPDATE. A stronger
# lock would also keep its lease from being renewed. The check of `kind` keeps a remote worker from
# overwriting a deferred job's message with a step's value.
_SAVE = Prepared(
    "save",
    f"""
    INSERT INTO taskqueues.saved (
        job_id, name, kind, value, error, number, target, started_at, ended_at)
    SELECT id, :name, :kind, :value, :error, :number,
        CASE WHEN :kind = '{Kind.CHECKPOINT}' THEN '{OWNED}' END,
        taskqueues.now() - :seconds * interval '1 second',
        CASE WHEN num_nonnulls(:value, :error) > 0 THEN taskqueues.now() END
    FROM taskqueues.live_jobs WHERE id = :id AND token = :token FOR KEY SHARE
    ON CONFLICT (job_id, name) DO UPDATE SET value = excluded.value, error = excluded.error,
        target = excluded.target, started_at = excluded.started_at, ended_at = excluded.ended_at
    WHERE saved.kind = excluded.kind
    RETURNING 1
    """,
    BY_PROBES,
    **dict.fromkeys(("id", "name", "kind", "value", "error"), "text"),
    token="uuid",
    number="int",
    seconds="float8",
)
_READ = text(f"SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id")
_FORGET = text("DELETE FROM taskqueues.saved WHERE job_id = ANY(:ids)")
# The error is kept for operators to see, until a retry of the job reaches the part again.
_REOPEN = text(f"""{BY_PROBES}
    UPDATE taskqueues.saved SET ended_at = NULL
    WHERE job_id = :id AND name = ANY(:names) AND error IS NOT NULL
""")
_RETRIED = text(f"""
    SELECT id, envelope FROM taskqueues.payloads
    WHERE id = ANY(:ids) AND strpos(envelope, '{RETRIED}') > 0
""")
_REPLACE_ENVELOPES = text("""
    UPDATE taskqueues.payloads SET envelope = given.envelope
    FROM unnest(CAST(:ids AS text[]), CAST(:envelopes AS text[])) AS given (id, envelope)
    WHERE payloads.id = given.id
""")


def save(sql: Sql, claim: Claim, saved: Saved, seconds: float) -> bool:
    """Store a checkpoint, or a step that took `seconds`. One with no outcome is stored as open.

    Return False, and store nothing, if the job is no longer running under the claim.
    """
    given = {name: getattr(saved, name) for name in ("name", "kind", "value", "error", "number")}
    is_ours = bool(sql.execute(_SAVE, id=claim.id, token=claim.token, seconds=seconds, **given))
    if is_ours and saved.kind == Kind.STEP and saved.value:
        note_progress(sql, claim)
    return is_ours


def note_progress(sql: Sql, claim: Claim) -> None:
    """A part has succeeded, so the job's retries are counted anew."""
    if RETRIED in claim.envelope:
        forget_retries(sql, [claim.id])


def forget_retries(sql: Sql, ids: list[str]) -> None:
    """Reset the jobs' retry counts, which Celery keeps in a header of the message."""
    fresh = {}
    for job_id, stored in sql.mapping(dict[str, str], _RETRIED, ids=ids).items():
        # Skip a garbled envelope. The job fails when a worker reads it.
        with suppress(ValueError, LookupError, TypeError):
            envelope = json.loads(stored)
            del envelope["headers"]["retries"]
            fresh[job_id] = json.dumps(envelope, separators=(",", ":"))
    if fresh:
        sql.execute(_REPLACE_ENVELOPES, ids=list(fresh), envelopes=list(fresh.values()))


def read(sql: Sql, job_id: str) -> list[Saved]:
    return sql.rows(Saved, _READ, id=job_id)


def reopen(sql: Sql, job_id: str, names: Sequence[str]) -> None:
    """Open these failed parts again, so that the next attempt does them anew."""
    if names:
        sql.execute(_REOPEN, id=job_id, names=list(names))


def forget(sql: Sql, job_ids: Sequence[str]) -> None:
    if job_ids:
        sql.execute(_FORGET, ids=list(job_ids))
