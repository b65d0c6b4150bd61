"""Adding jobs, and what goes with them, to a transaction."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from typing import NamedTuple

from sqlalchemy import text

from taskqueues._text import show
from taskqueues.db.sql import Sql, Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.store import results
from taskqueues.store.records import NewJob, Result

_ADD = text("SELECT * FROM taskqueues.add_jobs(:jobs, :refuse_taken_ids)")
_ADD_MEMBERS = text("""
    INSERT INTO taskqueues.chord_members (chord_id, member_id)
    SELECT :chord_id, unnest(CAST(:member_ids AS text[]))
""")

_ADDED_SINCE = text(
    "SELECT 1 FROM taskqueues.payloads WHERE id = ANY(:ids) AND created_at >= :since LIMIT 1"
)

_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat
).encode


class Added(NamedTuple):
    # The transaction's id, if any job was given.
    xid: str | None
    # For each job that a key made needless, the id of the waiting job that stands for it.
    twins: dict[str, str]


class _Answer(NamedTuple):
    xid: str
    merged_ids: list[str] | None
    twin_ids: list[str] | None
    taken_id: str | None


@dataclass
class Writes:
    """Jobs, results and chords that are to commit together."""

    jobs: list[NewJob] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    # The ids of each chord's members, by the id of the job that joins them.
    chords: dict[str, list[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.results)

    def keep_first(self, count: int) -> None:
        dropped, self.jobs = self.jobs[count:], self.jobs[:count]
        for job in dropped:
            self.chords.pop(job.id, None)


def write(transaction: Transaction, writes: Writes, *, refuse_taken_ids: bool = True) -> Added:
    added = add_jobs(transaction, writes.jobs, refuse_taken_ids=refuse_taken_ids)
    for chord_id, member_ids in writes.chords.items():
        transaction.execute(_ADD_MEMBERS, chord_id=chord_id, member_ids=member_ids)
    results.store(transaction, writes.results)
    return added


def add_jobs(sql: Sql, jobs: Sequence[NewJob], *, refuse_taken_ids: bool = True) -> Added:
    """A job whose id is taken is passed over, or refused together with all the others."""
    if not jobs:
        return Added(None, {})
    given = [{k: v for k, v in zip(job._fields, job, strict=True) if v is not None} for job in jobs]
    [answer] = sql.rows(_Answer, _ADD, jobs=_encode(given), refuse_taken_ids=refuse_taken_ids)
    if answer.taken_id is not None:
        raise TaskQueuesError(
            f"task_id {show(answer.taken_id)} belongs to a job that has not ended; "
            "use another id, or key= to merge repeats"
        )
    sql.wake_relays({job.queue for job in jobs})
    twins = zip(answer.merged_ids or (), answer.twin_ids or (), strict=True)
    return Added(answer.xid, dict(twins))


def was_added(sql: Sql, jobs: Sequence[NewJob], since: datetime) -> bool:
    return bool(jobs and sql.execute(_ADDED_SINCE, ids=[job.id for job in jobs], since=since))


def routines() -> str:
    """Return the SQL that installs the function behind `add_jobs`."""
    return (files(__package__) / "add_jobs.sql").read_text("utf-8")
