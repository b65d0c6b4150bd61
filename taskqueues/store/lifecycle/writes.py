"""Storing the jobs, chords, workflows and results that a producer or a task has sent."""

from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.records import Result, Writes
from taskqueues.store import results
from taskqueues.store.lifecycle.add import Added, add_jobs
from taskqueues.store.workflows import chords, steps


def write(
    transaction: Transaction, writes: Writes, *, refuse_taken_ids: bool = True, wait: bool = True
) -> Added:
    added = add_jobs(transaction, writes.jobs, refuse_taken_ids=refuse_taken_ids, wait=wait)
    for chord in writes.chords:
        chords.create(transaction, chord)
    for group_id, member_ids in writes.joiners:
        chords.join(transaction, group_id, member_ids)
    steps.create(transaction, writes.workflows)
    stored = {k: v._replace(cause_id=writes.cause_id) for k, v in writes.results.items()}
    store_results(transaction, stored)
    return added


def store_results(sql: Sql, stored: dict[str, Result]) -> None:
    """Store results that have no job, and count them in the chords that wait for them."""
    results.store(sql, stored)
    chords.count_finished(
        sql, [k for k, result in stored.items() if result.status in results.READY]
    )
    chords.fail_fast(sql, [k for k, result in stored.items() if result.status in results.FAILED])
