"""Deleting ended jobs and workflows, with all that is stored of them."""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.model.saved import EVENT
from taskqueues.model.text import show
from taskqueues.store.queries.ends import live_among
from taskqueues.store.workflows.families import descendants, families

# Follows a CTE named `gone`, which has deleted rows of `ended_jobs`. The jobs' saved parts and logs
# go with their payloads.
REST_OF_JOBS = """,
    history AS (DELETE FROM taskqueues.attempts WHERE job_id = ANY(ARRAY(SELECT id FROM gone)))
    DELETE FROM taskqueues.payloads WHERE id = ANY(ARRAY(SELECT id FROM gone)) RETURNING id
"""
# Follows a CTE named `gone`, which has deleted rows of `chords`.
REST_OF_CHORDS = """,
    parts AS (DELETE FROM taskqueues.chord_parts WHERE chord_id = ANY(ARRAY(SELECT id FROM gone))),
    counters AS (
        DELETE FROM taskqueues.chord_counters WHERE chord_id = ANY(ARRAY(SELECT id FROM gone)))
    SELECT 1 FROM gone
"""

_LOCK = text(f"""{BY_PROBES}
    SELECT 1 FROM taskqueues.ended_jobs WHERE id = ANY(:ids) ORDER BY id FOR UPDATE
""")
_EXISTING = text(f"{BY_PROBES} SELECT id FROM taskqueues.payloads WHERE id = ANY(:ids)")
_JOBS = text(f"""{BY_PROBES}
    WITH other AS (DELETE FROM taskqueues.results WHERE id = ANY(:ids)),
    unread AS (DELETE FROM taskqueues.job_events WHERE job_id = ANY(:ids)),
    gone AS (DELETE FROM taskqueues.ended_jobs WHERE id = ANY(:ids) RETURNING id) {REST_OF_JOBS}
""")
# A batch has one log, which is kept with its first job and can quote any of the others. The jobs of
# a batch have one token. No index has it, so look for the others only if there are such jobs.
_BATCH_TOKENS = text(f"""{BY_PROBES}
    WITH batched AS (
        SELECT id, attempt_token FROM taskqueues.ended_jobs
        WHERE id = ANY(:ids) AND task IN (SELECT task FROM taskqueues.batch_tasks))
    SELECT CAST(attempt_token AS text) FROM batched WHERE attempt_token IS NOT NULL
    UNION
    SELECT CAST(token AS text) FROM taskqueues.attempts
    WHERE job_id = ANY(ARRAY(SELECT id FROM batched)) AND token IS NOT NULL
""")
_BATCH_LOGS = text("""SET LOCAL enable_seqscan = on;
    DELETE FROM taskqueues.log_chunks WHERE (job_id, attempt) IN (
        SELECT id, attempts FROM taskqueues.ended_jobs
        WHERE attempt_token = ANY(CAST(:tokens AS uuid[]))
        UNION ALL
        SELECT job_id, number FROM taskqueues.attempts WHERE token = ANY(CAST(:tokens AS uuid[])))
""")
# A bot's streak of failures quotes its latest error, and has the tags that its jobs share.
_STREAKS = text("""SET LOCAL enable_seqscan = on;
    UPDATE taskqueues.streaks
    SET cause = NULL, traits = ARRAY(SELECT x FROM unnest(traits) AS x WHERE NOT x ^@ 'tag:')
    WHERE jobs && CAST(:ids AS text[])
""")
_WORKFLOWS = text(f"""{BY_PROBES}
    WITH workflows AS (DELETE FROM taskqueues.workflows WHERE id = ANY(:ids)),
    steps AS (DELETE FROM taskqueues.steps WHERE workflow_id = ANY(:ids)),
    gone AS (DELETE FROM taskqueues.chords WHERE group_id = ANY(:ids) RETURNING id) {REST_OF_CHORDS}
""")
_EVENTS_RECEIVED = text(f"""{BY_PROBES}
    SELECT DISTINCT target FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND starts_with(target, '{EVENT}') AND value IS NOT NULL
""")
_EVENTS_OF_NO_JOB = text(f"""
    DELETE FROM taskqueues.events WHERE '{EVENT}' || name IN (
        SELECT unnest(CAST(:targets AS text[]))
        EXCEPT SELECT target FROM taskqueues.saved WHERE target = ANY(:targets)
        EXCEPT SELECT target FROM taskqueues.awaited WHERE target = ANY(:targets))
""")


def check_ended(sql: Sql, ids: Collection[str]) -> list[set[str]]:
    """Raise if one of these jobs, or of their workflows, has not ended. Return their families."""
    found = families(sql, ids)
    if live := live_among(sql, [each for family in found for each in family]):
        raise TaskQueuesError(
            f"job {show(min(live))} is among them or in one of their workflows, and has not ended; "
            "cancel the unfinished jobs first"
        )
    return found


def jobs(transaction: Transaction, ids: Collection[str]) -> None:
    """Delete these ended jobs, and those that they have called.

    The rest of a workflow goes with its last job, and so does an event that no other job received.
    """
    transaction.execute(_LOCK, ids=list(ids))  # against a retry
    found, doomed = check_ended(transaction, ids), descendants(transaction, ids)
    others = [each for family in found for each in family if each not in doomed]
    remaining = set(transaction.values(str, _EXISTING, ids=others))
    doomed.update(*(family for family in found if family.isdisjoint(remaining)))
    received = transaction.values(str, _EVENTS_RECEIVED, ids=list(doomed))
    if tokens := transaction.values(str, _BATCH_TOKENS, ids=list(doomed)):
        transaction.execute(_BATCH_LOGS, tokens=tokens)
    transaction.execute(_JOBS, ids=list(doomed))
    transaction.execute(_STREAKS, ids=list(doomed))
    workflows(transaction, doomed)
    if received:
        transaction.execute(_EVENTS_OF_NO_JOB, targets=received)


def workflows(sql: Sql, ids: Collection[str]) -> None:
    """Delete the workflows and chords among these ids. Their jobs stay, each by itself."""
    sql.execute(_WORKFLOWS, ids=list(ids))
