"""Chords: counting a chord's members down, so that the last one to finish can send the body.

A *member* is a task of the chord's header, identified by its result's id. With a single counter,
members that finish together would all wait for one row lock. So n members are spread over about
sqrt(n) counters, and the chord's own row counts only the counters that have not reached zero.

Locks are taken in the order members, counters, chord. So the transaction that takes the chord to
zero has waited for every other member's commit, and sees all of their results.

`job.call` also uses a chord, to count the called jobs. That chord has no body, and wakes the caller
instead. It is closed with `started = false`, like a failed chord, so that a retry can reopen it.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.records import Member, NewChord, ReadyChord
from taskqueues.model.saved import CALL
from taskqueues.store import results
from taskqueues.store.functions import wakeups
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.system import FINISH_CHORD

_MOST_COUNTERS = 256

# This is a scalar subquery and not EXISTS, for which the planner might hash the whole table.
IS_MEMBER = "(SELECT true FROM taskqueues.chord_parts WHERE member_id = {id} LIMIT 1) IS NOT NULL"

_CREATE = text("""
    WITH counters AS (
        INSERT INTO taskqueues.chord_counters (chord_id, number, waiting)
        SELECT CAST(:id AS text), number - 1, waiting
        FROM unnest(CAST(:counts AS int[])) WITH ORDINALITY AS given (waiting, number)),
    parts AS (
        INSERT INTO taskqueues.chord_parts (chord_id, position, member_id, counter, done)
        SELECT :id, position - 1, member_id,
            mod(position - 1, CAST(:counters AS int)), false
        FROM unnest(CAST(:member_ids AS text[])) WITH ORDINALITY AS given (member_id, position))
    INSERT INTO taskqueues.chords
        (id, group_id, body_id, body, nesting, step_ids, waiting, fails_fast)
    VALUES (:id, :group_id, :body_id, :body, :nesting, :step_ids, :counters, :fails_fast)
""")
# `join` inserts new members as done, and then lets `_COUNT` mark them as not done, which increments
# the counters. It locks counter 0 first, so that two concurrent calls do not pick the same
# positions.
_LOCK_TO_JOIN = text("""
    SELECT chord_id FROM taskqueues.chord_counters WHERE number = 0 AND chord_id IN (
        SELECT id FROM taskqueues.chords WHERE group_id = :group_id AND closed_at IS NULL)
    FOR UPDATE
""")
_JOIN = text("""
    INSERT INTO taskqueues.chord_parts (chord_id, position, member_id, counter, done)
    SELECT :id, last + number, member_id, 0, true
    FROM unnest(CAST(:member_ids AS text[])) WITH ORDINALITY AS given (member_id, number),
        (SELECT max(position) AS last FROM taskqueues.chord_parts WHERE chord_id = :id) AS old
""")
# Sets the members' `done` flags, and adjusts the counters for those whose flag has changed. A
# counter that reaches zero, or leaves it, adjusts the chord's own count in turn. It returns the
# chords whose count has changed.
_COUNT = Prepared(
    "count_members",
    """
    WITH flipped AS (
        UPDATE taskqueues.chord_parts SET done = :done
        WHERE member_id = ANY(:ids) AND done <> :done AND (
            SELECT started IS NOT true FROM taskqueues.chords WHERE id = chord_id)
        RETURNING chord_id, counter),
    counted AS (
        UPDATE taskqueues.chord_counters AS counters SET waiting = waiting + change.by
        FROM (
            SELECT chord_id, counter, count(*) * CASE WHEN :done THEN -1 ELSE 1 END AS by
            FROM flipped GROUP BY 1, 2 ORDER BY 1, 2) AS change
        WHERE counters.chord_id = change.chord_id AND number = counter
        RETURNING counters.chord_id, CAST(waiting > 0 AS int) - CAST(waiting > by AS int) AS by)
    UPDATE taskqueues.chords SET waiting = waiting + change.by
    FROM (SELECT chord_id, sum(by) AS by FROM counted GROUP BY 1 ORDER BY 1) AS change
    WHERE id = chord_id AND change.by <> 0 RETURNING id, waiting
    """,
    BY_PROBES,
    ids="text[]",
    done="boolean",
)
_LOCK_READY = text("""
    SELECT id, group_id, body, nesting FROM taskqueues.chords
    WHERE id = :id AND waiting = 0 AND closed_at IS NULL FOR UPDATE
""")
_READ = text("SELECT id, group_id, body, nesting FROM taskqueues.chords WHERE id = :id")
_PARTS = "(SELECT member_id AS id, * FROM taskqueues.chord_parts WHERE chord_id = :id) AS wanted"
_MEMBERS = text(f"""{BY_PROBES}
    SELECT id, status,
        CASE WHEN status <> 'SUCCESS' OR sum(bytes) OVER () <= :max_bytes THEN record END AS record,
        coalesce(bytes, 0) AS bytes
    FROM (
        SELECT wanted.id, position, {results.STATUS} AS status, {results.RECORD} AS record,
            octet_length({results.RECORD}) AS bytes
        FROM {_PARTS} {results.LOOK_UP}) AS member
    ORDER BY position
""")
_WITH_STATUS = text(f"""{BY_PROBES}
    SELECT wanted.id FROM {_PARTS} {results.LOOK_UP}
    WHERE ({results.STATUS} = ANY(:statuses) OR ended.state = 'cancelled')
        AND (:counted_too OR NOT done)
""")
_FIRST_FAILURE = text(f"""{BY_PROBES}
    SELECT coalesce(error, (
        SELECT {results.RECORD} FROM {_PARTS} {results.LOOK_UP}
        WHERE {results.STATUS} IN ('FAILURE', 'REVOKED')
        ORDER BY coalesce(other.stored_at, ended.ended_at), {results.STATUS}, position LIMIT 1))
    FROM taskqueues.chords WHERE id = :id
""")
_CLOSE = text("""
    UPDATE taskqueues.chords SET closed_at = coalesce(closed_at, taskqueues.now()),
        started = :started, error = coalesce(error, :error)
    WHERE id = :id
""")
# The call's deadline is moved to now, so that a relay stops its other jobs. Doing so here would
# lock their rows in a failed job's own transaction, and could deadlock with their settles.
_FAIL_FAST = text(f"""{BY_PROBES}
    WITH RECURSIVE step (id, workflow_id) AS (
        SELECT id, workflow_id FROM taskqueues.steps WHERE id = ANY(:ids)
        UNION
        SELECT step.id, parent_id FROM step JOIN taskqueues.workflows ON workflows.id = workflow_id
        WHERE NOT starts_with(workflow_id, '{CALL}')),
    failed AS (
        UPDATE taskqueues.chords SET closed_at = taskqueues.now(), started = false, error = (
            SELECT {results.RECORD} FROM (SELECT step.id) AS wanted {results.LOOK_UP})
        FROM step WHERE chords.id = workflow_id AND fails_fast AND closed_at IS NULL
        RETURNING chords.id)
    UPDATE taskqueues.workflows SET stop_at = taskqueues.now()
    WHERE id = ANY(ARRAY(SELECT id FROM failed)) RETURNING id
""")
_REOPEN = text(f"""
    WITH reopened AS (
        UPDATE taskqueues.chords SET closed_at = NULL, started = NULL, error = NULL
        WHERE id = ANY(:ids) AND NOT started AND (waiting > 0 OR NOT starts_with(id, '{CALL}'))
        RETURNING step_ids)
    SELECT unnest(step_ids) FROM reopened
""")
_HAS_BODY = f"NOT starts_with(id, '{CALL}')"
_ABOUT_TO_CLOSE = text("""
    SELECT id, step_ids FROM taskqueues.chords
    WHERE group_id = ANY(:ids) AND waiting = 0 AND closed_at IS NULL
""")
_OUTER_BODIES = text(f"""
    SELECT body FROM taskqueues.chords WHERE closed_at IS NULL AND {_HAS_BODY} AND id IN (
        SELECT chord_id FROM taskqueues.chord_parts
        WHERE member_id IN (SELECT unnest(step_ids) FROM taskqueues.chords WHERE id = :id))
""")

# A callback that gets the id of a chord whose members have all finished. It returns True if it
# takes care of closing the chord.
OnReady = Callable[[str], bool]


def create(sql: Sql, chord: NewChord) -> None:
    counters = min(math.ceil(math.sqrt(len(chord.member_ids))), _MOST_COUNTERS)
    counts = Counter(position % counters for position in range(len(chord.member_ids)))
    sql.execute(_CREATE, **chord._asdict(), counters=counters, counts=list(counts.values()))


def join(transaction: Transaction, group_id: str, member_ids: list[str]) -> None:
    """Add members to a chord that has not closed."""
    for chord_id in transaction.values(str, _LOCK_TO_JOIN, group_id=group_id):
        transaction.execute(_JOIN, id=chord_id, member_ids=member_ids)
    transaction.execute(_COUNT, ids=member_ids, done=False)


def count_finished(sql: Sql, ids: Sequence[str], on_ready: OnReady | None = None) -> None:
    """Count these members as finished.

    Each chord that this completes is passed to `on_ready`. If there is none, or it returns False, a
    `FINISH_CHORD` job is added for the chord.
    """
    waiting = sql.mapping(dict[str, int], _COUNT, ids=ids, done=True) if ids else {}
    ready = [chord_id for chord_id, count in waiting.items() if not count]
    calls = [chord_id for chord_id in ready if chord_id.startswith(CALL)]
    for chord_id in calls:
        close(sql, chord_id, started=False)
    wakeups.add(sql, calls)
    left = [each for each in ready if each not in calls and not (on_ready and on_ready(each))]
    add_jobs(sql, [FINISH_CHORD.job(each) for each in left])


def count_unfinished(transaction: Transaction, ids: Sequence[str]) -> list[str]:
    """Count these members as unfinished again, and reopen their failed chords.

    Return the ids of the steps that follow those chords.
    """
    return reopen(transaction, transaction.values(str, _COUNT, ids=ids, done=False))


def recount(transaction: Transaction, chord_id: str) -> None:
    """Count the members that finished before the chord was committed.

    That can happen to a task with `outbox=False`, whose message is published at once.
    """
    params = {"id": chord_id, "statuses": list(results.READY), "counted_too": False}
    missed = transaction.values(str, _WITH_STATUS, **params)
    count_finished(transaction, missed, on_ready=lambda ready: ready == chord_id)


def lock_ready(transaction: Transaction, chord_id: str, max_bytes: int) -> ReadyChord | None:
    """Lock the chord and return it with its members' results.

    Return None if a member has not finished, or if the chord is already closed.
    """
    chord = transaction.row(ReadyChord, _LOCK_READY, id=chord_id)
    return chord and _with_members(transaction, chord, max_bytes)


def read(sql: Sql, chord_id: str, max_bytes: int) -> ReadyChord | None:
    chord = sql.row(ReadyChord, _READ, id=chord_id)
    return chord and _with_members(sql, chord, max_bytes)


def _with_members(sql: Sql, chord: ReadyChord, max_bytes: int) -> ReadyChord:
    return chord._replace(members=sql.rows(Member, _MEMBERS, id=chord.id, max_bytes=max_bytes))


def first_failure(sql: Sql, call_id: str) -> str | None:
    """Return the result record of whatever went wrong first in a call, if anything did."""
    return sql.value(str, _FIRST_FAILURE, id=call_id)


def fail_fast(sql: Sql, failed_ids: Sequence[str]) -> None:
    """End the calls with `fail_fast` that these jobs or steps are in. Count the members first."""
    if failed_ids:
        wakeups.add(sql, sql.values(str, _FAIL_FAST, ids=list(failed_ids)))


def close(sql: Sql, chord_id: str, *, started: bool, error: str | None = None) -> None:
    sql.execute(_CLOSE, id=chord_id, started=started, error=error)


def reopen(transaction: Transaction, chord_ids: Sequence[str]) -> list[str]:
    """Reopen those of the chords that have failed, and return the ids of the steps after them."""
    return transaction.values(str, _REOPEN, ids=list(chord_ids)) if chord_ids else []


def failed_members(sql: Sql, chord_id: str) -> list[str]:
    statuses = ["FAILURE", "REVOKED"]
    return sql.values(str, _WITH_STATUS, id=chord_id, statuses=statuses, counted_too=True)


def steps_about_to_start(sql: Sql, group_ids: Sequence[str]) -> list[str]:
    """Return the body steps of the chords that have succeeded but have not sent their body yet.

    Such a chord is waiting for its `FINISH_CHORD` job.
    """
    found = sql.mapping(dict[str, list[str]], _ABOUT_TO_CLOSE, ids=list(group_ids))
    return [step for k, steps in found.items() if not failed_members(sql, k) for step in steps]


def outer_bodies(sql: Sql, chord_id: str) -> list[str]:
    """Return the bodies of the chords whose header contains this one, and which fail with it."""
    return sql.values(str, _OUTER_BODIES, id=chord_id)
