"""Retrying jobs that have ended without success, when an operator asks for it.

A job is seldom stopped alone. Retrying it also retries whatever it needs in order to succeed, such
as the jobs that it has called, and whatever was waiting for it, such as its caller or its chord.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.model.saved import CALL, Kind
from taskqueues.model.text import show
from taskqueues.store import results
from taskqueues.store.flow_control import kept_places
from taskqueues.store.flow_control.flows import KEPT_LIMITS, flow_now_if
from taskqueues.store.functions import deferred
from taskqueues.store.functions.saved import forget_retries
from taskqueues.store.lifecycle import history
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.transitions import REVIVE
from taskqueues.store.queries import behind
from taskqueues.store.system import FINISH_CHORD
from taskqueues.store.workflows import chords, deadlines, steps
from taskqueues.store.workflows.dependants import later_steps
from taskqueues.store.workflows.families import descendants, relatives
from taskqueues.store.workflows.queries import enclosing

_IS_STOPPED = f"(SELECT {REVIVE.guard} FROM taskqueues.ended_jobs WHERE id = {{id}})"
_IS_UNSTARTED = f"started IS NOT true AND NOT starts_with(chords.id, '{CALL}')"
# Pairs of ids, where retrying the first means retrying the second too. In order, they are:
#
# - a step that never ran, and the job or the chord that cut it off;
# - a stopped function, and each call that it has not got past;
# - a job and its workflow, and the other way round, if that is a call or a job's replacement;
# - a replacement and the call that it is in, and the other way round;
# - a chord's header or body, and the chord.
_LINKS = text(f"""{BY_PROBES}
    SELECT id, cause_id FROM taskqueues.results
    WHERE id = ANY(:ids) AND cause_id IS NOT NULL AND status IN ('FAILURE', 'REVOKED')
    UNION ALL SELECT job_id, target FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND kind = '{Kind.CALL}' AND saved.ended_at IS NULL
        AND {_IS_STOPPED.format(id="job_id")}
    UNION ALL SELECT step.id, workflow_id
    FROM taskqueues.steps AS step JOIN taskqueues.workflows ON workflows.id = workflow_id
    WHERE step.id = ANY(:ids) AND parent_id IS NOT NULL
    UNION ALL SELECT workflow_id, step.id
    FROM taskqueues.workflows JOIN taskqueues.steps AS step ON workflows.id = workflow_id
    WHERE workflows.id = ANY(:ids) AND parent_id IS NOT NULL
    UNION ALL SELECT part.id, whole.id
    FROM taskqueues.workflows AS part
    JOIN taskqueues.workflows AS whole ON whole.id = part.parent_id
    WHERE part.id = ANY(:ids) AND whole.parent_id IS NOT NULL
    UNION ALL SELECT whole.id, part.id
    FROM taskqueues.workflows AS whole
    JOIN taskqueues.workflows AS part ON whole.id = part.parent_id
    WHERE whole.id = ANY(:ids) AND whole.parent_id IS NOT NULL
    UNION ALL SELECT group_id, id FROM taskqueues.chords
    WHERE group_id = ANY(:ids) AND {_IS_UNSTARTED}
    UNION ALL SELECT body_id, id FROM taskqueues.chords
    WHERE body_id = ANY(:ids) AND {_IS_UNSTARTED}
""")
_CHORDS_OF = text(f"""{BY_PROBES}
    SELECT member_id, id FROM taskqueues.chord_parts JOIN taskqueues.chords ON id = chord_id
    WHERE member_id = ANY(:ids) AND {_IS_UNSTARTED}
""")
_CHORDS = text(f"""{BY_PROBES}
    SELECT id, closed_at IS NOT NULL, step_ids FROM taskqueues.chords
    WHERE id = ANY(:ids) AND {_IS_UNSTARTED}
""")
# `is_stopped` is NULL for a live caller. The lock keeps that from receiving the old error while the
# called jobs are retried.
_LOCK_CALLERS = text(f"""{BY_PROBES}
    SELECT target, job_id, ended_at IS NOT NULL, {_IS_STOPPED.format(id="job_id")} AS is_stopped
    FROM taskqueues.workflows JOIN taskqueues.saved ON job_id = parent_id AND target = workflows.id
    WHERE workflows.id = ANY(:ids) FOR NO KEY UPDATE OF saved
""")
_LOCK = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND {REVIVE.guard} AND superseded_by IS NULL ORDER BY id FOR UPDATE
""")
# A called job that was stopped before its time keeps that time.
_REVIVE = text(f"""
    WITH job AS (DELETE FROM taskqueues.ended_jobs WHERE id = ANY(:ids) RETURNING *)
    INSERT INTO taskqueues.live_jobs (
        id, task, queue, slice, deadline_at, due_at, priority, routed, bytes, revived,
        attempts, worker, started_at, order_key, flow)
    SELECT id, job.task, CASE WHEN slice IS NULL THEN queue ELSE '' END,
        CASE WHEN slice IS NOT NULL THEN {NO_SLICE_YET} END,
        CASE WHEN slice IS NOT NULL THEN due END, due,
        priority, route IS NOT NULL, octet_length(envelope) + octet_length(body), true,
        attempts, worker, started_at, order_key, flow_now
    FROM job JOIN taskqueues.payloads AS payload USING (id), {flow_now_if(is_waking="false")},
        LATERAL (SELECT greatest(taskqueues.now(), (
            SELECT due_at FROM taskqueues.steps
            WHERE id = job.id AND attempts = 0 AND starts_with(workflow_id, '{CALL}')
        )) AS due) AS at
    RETURNING queue
""")
_KEEPING_A_PLACE = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.live_jobs JOIN taskqueues.task_rules USING (task)
    WHERE id = ANY(:ids) AND task_rules.limits ?| ARRAY({KEPT_LIMITS})
""")
# The millisecond lets the caller go first if there is room for it.
_PUT_BEHIND = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET behind_id = :caller, due_at = due_at + interval '1 millisecond'
    WHERE id = ANY(:ids)
""")

_CLEANED_UP = "has sent its deferred jobs, so what its steps made is gone; enqueue it anew"
_SUPERSEDED = (
    "cannot be retried: it could overwrite the work of a later job with the same key; "
    "retry that one, or enqueue it anew"
)


class Retried(NamedTuple):
    # The jobs, the steps and the chords that go on.
    ids: set[str]
    # The given ids that were left alone because a caller has got past their failure.
    handled: set[str]
    # Those that were left alone because they need a job that can no longer be retried, and why.
    refused: dict[str, str]


def retry_workflow(transaction: Transaction, some_id: str) -> set[str]:
    """Let the workflow go on that an id is part of. Return the ids that were stopped."""
    done = retry(transaction, [some_id])
    if not (done.ids or done.refused):
        whole = retry(transaction, relatives(transaction, [some_id]))
        # An operator who names a job wants it to run, even though its caller has gone on.
        if not whole.ids and done.handled and _revive(transaction, [some_id]):
            deadlines.restart(transaction, [some_id])
            return {some_id}
        done = whole
    if done.refused and not done.ids:
        raise TaskQueuesError(min(done.refused.values()))
    return done.ids


def retry(transaction: Transaction, ids: Collection[str]) -> Retried:
    """Retry these jobs, steps or chords, with everything that their workflows need to go on."""
    links = _Links(transaction, ids)
    handled = links.leading_to(links.handled_calls)
    reasons = dict.fromkeys(deferred.have_sent(transaction, links.needs), _CLEANED_UP)
    reasons |= dict.fromkeys(behind.superseded_among(transaction, links.needs), _SUPERSEDED)
    barred = links.leading_to(reasons)
    wanted = list(links.reached_from(set(ids) - handled.keys() - barred.keys()))
    unsent = [each for each in wanted if each in links.unsent_chords]

    restored = steps.set_cancelled(transaction, wanted, None)
    _clear_failures(transaction, [*restored, *chords.reopen(transaction, unsent)])
    add_jobs(transaction, [FINISH_CHORD.job(chord_id) for chord_id in unsent])
    if changed := _revive(transaction, wanted).union(restored, unsent):
        chords.reopen(transaction, [each for each in wanted if each.startswith(CALL)])
        deadlines.restart(transaction, changed | enclosing(transaction, changed))
        _put_behind_their_callers(transaction, changed)
    refused = {
        each: f"job {show(barred[each])} {reasons[barred[each]]}" for each in ids if each in barred
    }
    return Retried(changed, handled.keys() & set(ids), refused)


class _Links:
    """Which other ids must be retried together with each of some ids, however indirectly."""

    def __init__(self, transaction: Transaction, ids: Collection[str]) -> None:
        self._sql = transaction
        self.needs: dict[str, set[str]] = {}
        self.handled_calls: set[str] = set()
        # Chords that failed although no member did, as when the body could not be sent.
        self.unsent_chords: set[str] = set()
        level = set(ids)
        while level:
            self.needs |= {each: set() for each in level}
            links = self._links_of(list(level))
            for one, other in links:
                self.needs[one].add(other)
            level = {other for _, other in links} - self.needs.keys()

    def reached_from(self, ids: Collection[str]) -> Collection[str]:
        return _spread(ids, self.needs)

    def leading_to(self, ids: Collection[str]) -> dict[str, str]:
        """Map each id that needs one of these ids to that one."""
        needed_by = defaultdict(set)
        for one, others in self.needs.items() if ids else ():
            for other in others:
                needed_by[other].add(one)
        return _spread(ids, needed_by)

    def _links_of(self, ids: list[str]) -> list[tuple[str, str]]:
        sql = self._sql
        links = [(one, other) for one, other in sql.fetch(_LINKS, {"ids": ids}).rows]
        # A job or a chord also holds up the chords that wait for the steps after it.
        held_up_by = later_steps(sql, ids)
        for chord_id, has_failed, after in sql.fetch(_CHORDS, {"ids": ids}).rows:
            held_up_by |= dict.fromkeys(after, chord_id)
            failed = chords.failed_members(sql, chord_id)
            links += [(chord_id, member) for member in failed]
            if has_failed and not failed:
                self.unsent_chords.add(chord_id)
        for member, chord_id in sql.fetch(_CHORDS_OF, {"ids": [*ids, *held_up_by]}).rows:
            links.append((held_up_by.get(member, member), chord_id))
        calls = [each for each in ids if each.startswith(CALL)]
        for call, caller, is_past, is_stopped in sql.fetch(_LOCK_CALLERS, {"ids": calls}).rows:
            if is_past or is_stopped is False:
                self.handled_calls.add(call)
            elif is_stopped:
                links.append((call, caller))
        return links


def _spread(starts: Collection[str], edges: dict[str, set[str]]) -> dict[str, str]:
    """Map each id that can be reached along the edges to the one from which it was reached."""
    origins, level = {each: each for each in starts}, list(starts)
    while level:
        one = level.pop()
        new = [each for each in edges.get(one, ()) if each not in origins]
        origins |= dict.fromkeys(new, origins[one])
        level += new
    return origins


def _revive(transaction: Transaction, ids: Sequence[str]) -> set[str]:
    """Make unsuccessful jobs pending again, and return their ids.

    Each one's counts of retries and lost deliveries are reset, and its `expires` is dropped. The
    later steps of its chain can run again.
    """
    locked = transaction.values(str, _LOCK, ids=list(ids))
    if locked:
        history.record_last(transaction, locked)
        kept_places.free(transaction, locked)
        _clear_failures(transaction, [*locked, *later_steps(transaction, locked)])
        forget_retries(transaction, locked)
        transaction.wake_relays(set(transaction.values(str, _REVIVE, ids=locked)))
    return set(locked)


def _put_behind_their_callers(transaction: Transaction, ids: set[str]) -> None:
    """Keep called jobs from running outside the `across_waits` limit of their nearest caller."""
    callers = transaction.values(str, _KEEPING_A_PLACE, ids=list(ids)) if len(ids) > 1 else []
    called = {each: descendants(transaction, [each]) - {each} for each in callers}
    for caller in sorted(callers, key=lambda each: -len(called[each])):
        transaction.execute(_PUT_BEHIND, caller=caller, ids=list(called[caller] & ids))


def _clear_failures(transaction: Transaction, ids: list[str]) -> None:
    """Delete these steps' stored failures, and reopen every chord that failed because of them."""
    while ids:
        results.delete(transaction, ids)
        ids = chords.count_unfinished(transaction, ids)
