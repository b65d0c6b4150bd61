"""Updating what depends on jobs that have just ended, in the same transaction.

That is their chords, the later steps of their chains, their errbacks and their `on_end` tasks.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model.records import JobState
from taskqueues.model.signatures import step_ids
from taskqueues.store import results
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.end import Ended
from taskqueues.store.lifecycle.writes import store_results
from taskqueues.store.system import REPORT_ENDS, job_for_on_end
from taskqueues.store.workflows import chords

_CHAINED = text(f"""{BY_INDEX}
    SELECT id, body FROM taskqueues.payloads WHERE id = ANY(:ids) AND strpos(body, '"chain":') > 0
""")


def tell_dependants(sql: Sql, ended: Sequence[Ended], on_ready: chords.OnReady | None) -> None:
    members = [job.end for job in ended if job.is_member and job.end.result.status in results.READY]
    chords.count_finished(sql, [member.ending.id for member in members], on_ready)
    follow_ups = [job_for_on_end(job.on_end) for job in ended if job.on_end]
    if untold := {job.end.ending.id: job.end for job in ended if not job.end.ending.traced}:
        cut_off = later_steps(sql, list(untold))
        store_results(
            sql,
            {
                step: untold[cause].result._replace(cause_id=cause)
                for step, cause in cut_off.items()
            },
        )
        # Errbacks are users' code, which must run on a worker. A cancelled job calls none.
        if ids := [job_id for job_id, end in untold.items() if end.state != JobState.CANCELLED]:
            follow_ups.append(REPORT_ENDS.job(*ids))
    add_jobs(sql, follow_ups)


def later_steps(sql: Sql, job_ids: Sequence[str]) -> dict[str, str]:
    """Map the id of each step that is chained after one of these jobs to that job's id."""
    found: dict[str, str] = {}
    for job_id, body in sql.mapping(dict[str, str], _CHAINED, ids=list(job_ids)).items():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a garbled body
            found.update(dict.fromkeys(step_ids(json.loads(body)[2]["chain"]), job_id))
    return found
