"""Updating everything that depends on jobs that have just ended, in the same transaction.

A job's *dependants* are its chords, the later steps of its chain, its errbacks and its `on_end`
task.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.model import error_results
from taskqueues.model.records import JobState, Result
from taskqueues.model.signatures import step_ids
from taskqueues.store import results
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.costs import End
from taskqueues.store.lifecycle.end import Ended
from taskqueues.store.lifecycle.writes import store_results
from taskqueues.store.system import REPORT_ENDS, job_for_on_end
from taskqueues.store.workflows import chords

_CHAINED = text(f"""{BY_INDEX}
    SELECT id, body FROM taskqueues.payloads WHERE id = ANY(:ids) AND strpos(body, '"chain":') > 0
""")


def tell_dependants(sql: Sql, ended: Sequence[Ended], on_ready: chords.OnReady | None) -> None:
    members = [job.end for job in ended if job.is_member and _is_final_result(job.end)]
    chords.count_finished(sql, [member.ending.id for member in members], on_ready)
    chords.fail_fast(sql, [x.ending.id for x in members if x.result.status in results.FAILED])
    follow_ups = [job_for_on_end(job.on_end) for job in ended if job.on_end]
    ends = {job.end.ending.id: job.end for job in ended}
    chain_enders = [k for k, end in ends.items() if end.ending.cuts_off or not end.ending.traced]
    if chain_enders:
        cut_off = later_steps(sql, chain_enders)
        store_results(sql, {step: _cut_off_by(ends[cause]) for step, cause in cut_off.items()})
        # Errbacks are user code, so they must run on a worker, in a `REPORT_ENDS` job. The errbacks
        # of a cancelled job are not called.
        untraced = [each for each in chain_enders if not ends[each].ending.traced]
        if ids := [each for each in untraced if ends[each].state != JobState.CANCELLED]:
            follow_ups.append(REPORT_ENDS.job(*ids))
    add_jobs(sql, follow_ups)


def _is_final_result(end: End) -> bool:
    """Return whether this is the final result for the job's id, so that a chord may count it.

    It is not if the job has replaced itself with a canvas, whose last step will store the result.
    """
    return end.result.status in results.READY or not end.ending.was_replaced


def _cut_off_by(end: End) -> Result:
    """Return the result to store for a step that will never run because this job has ended."""
    has_error = end.result.status in results.FAILED
    result = end.result if has_error else error_results.revoked(end.ending.error or "")
    return result._replace(cause_id=end.ending.id)


def later_steps(sql: Sql, job_ids: Sequence[str]) -> dict[str, str]:
    """Map the id of each step that is chained after one of these jobs to that job's id."""
    found: dict[str, str] = {}
    for job_id, body in sql.mapping(dict[str, str], _CHAINED, ids=list(job_ids)).items():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a garbled body
            found.update(dict.fromkeys(step_ids(json.loads(body)[2]["chain"]), job_id))
    return found
