"""Retrying jobs that have ended without success, when an operator asks for it."""

import json
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Transaction
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.store import results
from taskqueues.store.flow_control.flows import FLOW_NOW
from taskqueues.store.functions import waits
from taskqueues.store.lifecycle import history
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.transitions import REVIVE
from taskqueues.store.system import FINISH_CHORD
from taskqueues.store.workflows import chords, steps
from taskqueues.store.workflows.dependants import later_steps

_LOCK = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.ended_jobs WHERE id = ANY(:ids) AND {REVIVE.guard}
    ORDER BY id FOR UPDATE
""")
_RETRIED = text("""
    SELECT id, envelope FROM taskqueues.payloads
    WHERE id = ANY(:ids) AND strpos(envelope, '"retries":') > 0
""")
_REPLACE_ENVELOPES = text("""
    UPDATE taskqueues.payloads SET envelope = given.envelope
    FROM unnest(CAST(:ids AS text[]), CAST(:envelopes AS text[])) AS given (id, envelope)
    WHERE payloads.id = given.id
""")
_REVIVE = text(f"""
    WITH job AS (DELETE FROM taskqueues.ended_jobs WHERE id = ANY(:ids) RETURNING *)
    INSERT INTO taskqueues.live_jobs (
        id, task, queue, slice, deadline_at, due_at, priority, routed, bytes, revived,
        attempts, worker, started_at, flow)
    SELECT id, job.task, CASE WHEN slice IS NULL THEN queue ELSE '' END,
        CASE WHEN slice IS NOT NULL THEN {NO_SLICE_YET} END,
        CASE WHEN slice IS NOT NULL THEN taskqueues.now() END, taskqueues.now(),
        priority, route IS NOT NULL, octet_length(envelope) + octet_length(body), true,
        attempts, worker, started_at, flow_now
    FROM job JOIN taskqueues.payloads AS payload USING (id), {FLOW_NOW} RETURNING queue
""")


def retry_workflow(transaction: Transaction, some_id: str) -> bool:
    """Retry a job, and the failed jobs behind its failure. Return False if there are none.

    `some_id` can also name a chord, a step that never ran, or a job that failed because a job that
    it called had failed. This follows such causes back to the jobs that failed first.
    """
    stopped: list[str] = []
    # Chords that failed although no member did, as when the body could not be sent.
    unsent_chords: list[str] = []
    level, seen = {some_id}, set[str]()
    while level:
        stopped += sorted(level)
        seen |= level
        behind = set(results.causes(transaction, list(level)))
        behind.update(waits.failed_callees(transaction, list(level)))
        for chord_id, failed in chords.unstarted(transaction, list(level)).items():
            behind.update(members := chords.failed_members(transaction, chord_id))
            if failed and not members:
                unsent_chords.append(chord_id)
        level = behind - seen

    restored = steps.set_cancelled(transaction, stopped, False)
    _clear_failures(transaction, [*restored, *chords.reopen(transaction, unsent_chords)])
    add_jobs(transaction, [FINISH_CHORD.job(chord_id) for chord_id in set(unsent_chords)])
    return bool(revive(transaction, stopped) or restored or unsent_chords)


def revive(transaction: Transaction, ids: Sequence[str]) -> set[str]:
    """Make unsuccessful jobs pending again, and return their ids.

    Each one's counts of retries and lost deliveries are reset, and its `expires` is dropped. The
    later steps of its chain can run again.
    """
    locked = transaction.values(str, _LOCK, ids=list(ids))
    if locked:
        history.record_last(transaction, locked)
        _clear_failures(transaction, [*locked, *later_steps(transaction, locked)])
        _forget_retries(transaction, locked)
        transaction.wake_relays(set(transaction.values(str, _REVIVE, ids=locked)))
    return set(locked)


def _clear_failures(transaction: Transaction, ids: list[str]) -> None:
    """Delete these steps' stored failures, and reopen every chord that failed because of them."""
    while ids:
        results.delete(transaction, ids)
        ids = chords.count_unfinished(transaction, ids)


def _forget_retries(transaction: Transaction, ids: list[str]) -> None:
    """Reset the jobs' retry counts, which Celery keeps in a header of the message."""
    fresh = {}
    for job_id, stored in transaction.mapping(dict[str, str], _RETRIED, ids=ids).items():
        # Skip a garbled envelope. The relay fails that job when it tries to publish it.
        with suppress(ValueError, LookupError, TypeError):
            envelope = json.loads(stored)
            del envelope["headers"]["retries"]
            fresh[job_id] = json.dumps(envelope, separators=(",", ":"))
    if fresh:
        transaction.execute(_REPLACE_ENVELOPES, ids=list(fresh), envelopes=list(fresh.values()))
