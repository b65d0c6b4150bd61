"""Deferred jobs. `job.defer` builds them, and they are kept in its part until the function ends.

So sending them needs neither Celery nor the function's code, and any process that ends the job can.
"""

import json
from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.records import NewChord, NewJob, NewWorkflow, Writes
from taskqueues.model.saved import Kind
from taskqueues.store.lifecycle.writes import write

_KINDS: dict[str, type[NewJob | NewChord | NewWorkflow]] = {
    "jobs": NewJob,
    "chords": NewChord,
    "workflows": NewWorkflow,
}

_UNSENT = text(f"""{BY_PROBES}
    SELECT job_id, name, value FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND kind = '{Kind.DEFER}' AND ended_at IS NULL
    ORDER BY job_id, number DESC
""")
_NOTE_SENT = text("""
    UPDATE taskqueues.saved SET ended_at = taskqueues.now(), value = NULL
    WHERE job_id = :id AND name = :name
""")
_PUT_BEHIND = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET behind_id = :id
    WHERE id = ANY(:ids) AND taskqueues.is_in_the_way(:id)
""")
_HAVE_SENT = text(f"""{BY_PROBES}
    SELECT DISTINCT job_id FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND kind = '{Kind.DEFER}' AND ended_at IS NOT NULL
        AND (SELECT state <> 'succeeded' FROM taskqueues.ended_jobs WHERE id = job_id)
""")


def as_value(writes: Writes, *, only_on_failure: bool) -> str:
    """This is a stored format. It has the names of the records' fields, so those must stay."""
    rows = {name: [each._asdict() for each in getattr(writes, name)] for name in _KINDS}
    return json.dumps({"only_on_failure": only_on_failure, **rows}, default=datetime.isoformat)


def send(transaction: Transaction, has_failed: Mapping[str, bool]) -> None:
    """Send the deferred jobs of the functions that have just ended, each one's latest first."""
    for job_id, name, value in transaction.fetch(_UNSENT, {"ids": list(has_failed)}).rows:
        stored = json.loads(value)
        if has_failed[job_id] or not stored["only_on_failure"]:
            writes = Writes()
            for field, kind in _KINDS.items():
                getattr(writes, field).extend(kind(**each) for each in stored[field])
            write(transaction, writes, refuse_taken_ids=False)
            if has_failed[job_id]:
                transaction.execute(_PUT_BEHIND, id=job_id, ids=[job.id for job in writes.jobs])
            transaction.execute(_NOTE_SENT, id=job_id, name=name)


def have_sent(sql: Sql, job_ids: Collection[str]) -> list[str]:
    """Return those of the jobs that have sent their deferred jobs without having succeeded."""
    return sql.values(str, _HAVE_SENT, ids=list(job_ids))
