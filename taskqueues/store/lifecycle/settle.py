"""Settling: committing the outcome of an attempt, together with everything that follows from it.

That includes the result, a chain's next step and a chord's body. They commit in one transaction, so
a crash cannot leave a job finished and its next step unsent.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import text

from taskqueues.db.engine import Database
from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.records import NewWorkflow, ReadyChord, Writes
from taskqueues.settings import Settings
from taskqueues.store.functions import saved
from taskqueues.store.lifecycle.claim import claim_once
from taskqueues.store.lifecycle.conclude import conclude, conclude_and_claim, conclude_waiting
from taskqueues.store.lifecycle.costs import FINAL
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.workflows import chords, deadlines, steps

_LOCK_IF_OURS = text(
    "SELECT 1 FROM taskqueues.live_jobs WHERE id = :id AND token = :token FOR UPDATE"
)


def is_one_statement(endings: Sequence[Ending]) -> bool:
    """Return whether `settle` needs no transaction, because it would run only one statement."""
    return all(_is_simple(each) and not each.follow_ups for each in endings)


def _is_simple(ending: Ending) -> bool:
    has_more = (
        ending.has_dependants or ending.cuts_off or ending.failed_waits or ending.failed_steps
    )
    return ending.outcome in FINAL and ending.traced and not has_more


def settle(
    sql: Sql,
    settings: Settings,
    delivery: Delivery,
    endings: Sequence[Ending],
    start_body: Callable[[ReadyChord], Writes | None],
) -> set[str]:
    """Apply the endings. Return the ids of the jobs that still ran under the delivery's token.

    Other jobs are left unchanged, unless the worker never claimed them and they are still waiting
    for this same message.

    If a job is the last member of a chord to finish, `start_body` is called to build the chord's
    body. If it returns None, a `FINISH_CHORD` job is added to close the chord instead.
    """
    if not isinstance(sql, Transaction):
        return conclude(sql, settings, endings, delivery.token)

    def on_ready(chord_id: str) -> bool:
        chord = chords.lock_ready(sql, chord_id, settings.max_result_bytes)
        body = chord and start_body(chord)
        if body is not None:
            chords.close(sql, chord_id, started=True)
            _add_next_steps(sql, settings, body)
        return body is not None

    follow_ups = {ending.id: ending.follow_ups for ending in endings if ending.follow_ups}
    for job_id, writes in follow_ups.items():
        # Add the members from `add_to_chord` before counting this job as done, or the chord could
        # reach zero without them.
        if writes.joiners and sql.execute(_LOCK_IF_OURS, id=job_id, token=delivery.token):
            write(sql, Writes(joiners=writes.joiners))
    ours = conclude(sql, settings, endings, delivery.token, on_ready=on_ready)
    for ending in (each for each in endings if each.id in ours):
        saved.reopen(sql, ending.id, ending.failed_waits + ending.failed_steps)
    # Most follow-ups are a chain's next job, and those can be added together.
    only_jobs = {k: v.jobs for k, v in follow_ups.items() if k in ours and v.is_only_jobs}
    if only_jobs:
        _add_next_steps(sql, settings, Writes([job for its in only_jobs.values() for job in its]))
    for job_id, writes in follow_ups.items():
        if job_id in ours and job_id not in only_jobs:
            inner = _within_workflow_of(sql, job_id, writes.workflows)
            _add_next_steps(sql, settings, replace(writes, joiners=[], workflows=inner))
    # The worker may have abandoned the message before claiming its jobs, which are then still
    # waiting. Apply their endings too, except FAILED: a job that never started cannot have failed.
    unrun = [each for each in endings if not each.traced and each.outcome != Outcome.FAILED]
    if unclaimed := [each for each in unrun if each.id not in ours]:
        conclude_waiting(sql, settings, unclaimed, delivery.generations)
    return ours


def settle_and_claim(
    db: Database,
    settings: Settings,
    delivery: Delivery,
    endings: Sequence[Ending],
    start_body: Callable[[ReadyChord], Writes | None],
    upcoming: Delivery,
) -> tuple[set[str], list[Claim]]:
    """Do as `settle` does, and claim the `upcoming` jobs in the same commit."""
    if all(_is_simple(x) and (not x.follow_ups or x.follow_ups.is_only_jobs) for x in endings):
        return conclude_and_claim(db, settings, endings, delivery.token, upcoming)

    def work(transaction: Transaction) -> tuple[set[str], list[Claim]]:
        ours = settle(transaction, settings, delivery, endings, start_body)
        return ours, claim_once(transaction, upcoming, settings.lease_seconds)

    return db.transact(work)


def _within_workflow_of(sql: Sql, job_id: str, inner: list[NewWorkflow]) -> list[NewWorkflow]:
    """Give the canvases with which a job has replaced itself their parent, and the job's deadline.

    The parent is the job's own workflow, or the job if it is in none.
    """
    if not inner:
        return []
    outer, deadline = steps.containing(sql, job_id), deadlines.of(sql, job_id)
    fields = deadline._asdict() if deadline.stop_at else {}
    return [each._replace(parent_id=outer.id if outer else job_id, **fields) for each in inner]


def _add_next_steps(transaction: Transaction, settings: Settings, writes: Writes) -> None:
    """Add a workflow's next steps, and cancel those that were cancelled before they had a job."""
    # Several jobs can share a callback, and so its id. Skip a duplicate, instead of failing.
    write(transaction, writes, refuse_taken_ids=False)
    cancelled = steps.reach(transaction, [job.id for job in writes.jobs])
    endings = [Ending(each, Outcome.CANCELLED, reason) for each, reason in cancelled.items()]
    conclude(transaction, settings, endings)
