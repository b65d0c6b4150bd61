"""The details of one job, for `taskqueues jobs show` and the dashboard's job page."""

import json
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime

from taskqueues.api.jobs import not_found
from taskqueues.db.sql import Sql
from taskqueues.errors import GARBLED
from taskqueues.matching.routes import GarbledRoute, needs_of, slices_of
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.parsing.durations import CENTURY, DAY
from taskqueues.model.records import HIDDEN, HIDES_RESULT, HIDES_VALUES, Attempt, Job, JobState
from taskqueues.model.text import check_name
from taskqueues.store.functions.queries import checkpoint
from taskqueues.store.queries import report, runs
from taskqueues.store.queries.report import Detail
from taskqueues.store.workflows import deadlines
from taskqueues.store.workflows.queries import caller_of

_SHOWN_CHECKPOINT = 5000


def find_job(sql: Sql, job_id: str) -> Detail:
    if job := job_or_none(sql, job_id):
        return job
    raise not_found(job_id)


def job_or_none(sql: Sql, some_id: str) -> Detail | None:
    return report.detail(sql, check_name(some_id, "the job id"))


def due_time(job: Job) -> datetime | None:
    """Return when the job is due, or None if it is waiting with no deadline.

    A job that waits indefinitely, as for an event with no timeout, is stored as due a century after
    its attempt started. Operators should not see that date.
    """
    is_endless = job.started_at and (job.due_at - job.started_at).total_seconds() > CENTURY - DAY
    return None if is_endless else job.due_at


def earlier_tracebacks(job: Job, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts that have a traceback, leaving out repeats and the job's own error."""
    seen, found = {job.error}, []
    for attempt in attempts:
        if attempt.error and "\n" in attempt.error and attempt.error not in seen:
            seen.add(attempt.error)
            found.append(attempt)
    return found


def shown_fields(sql: Sql, job: Detail) -> dict[str, object]:
    """Return the fields to show for a job.

    Arguments appear as Celery's shortened reprs, not in full, so a sender can hide secrets with
    `argsrepr=` and `kwargsrepr=`. That hides the checkpoint too, and the result of a called job.
    """
    try:
        request = call_of(job.payload).request
    except GARBLED:
        request = {}
    run = runs.of_job(sql, job.id)
    value = _value(job)
    return {
        **{field.name: getattr(job, field.name) for field in fields(Job)},
        "due_at": due_time(job),
        "called_by": caller_of(sql, job.id),
        "stopping": bool(run and run.stopping),
        "holds": run.devices if run else {},
        "priority": job.priority,
        "expires_at": job.expires_at,
        "deadline": deadlines.next_for(sql, job.id),
        "args": request.get("argsrepr"),
        "kwargs": request.get("kwargsrepr"),
        "lost_deliveries": job.lost,
        "needs": _needs(job),
        "progress" if job.state == JobState.RUNNING else "result": (
            HIDDEN if value and hides_result(sql, job) else value
        ),
        **_checkpoint(sql, job, HIDES_VALUES in job.envelope),
    }


def hides_result(sql: Sql, job: Detail) -> bool:
    """Say whether operators must not see the job's result or progress."""
    if HIDES_RESULT in job.envelope:
        return True
    return HIDES_VALUES in job.envelope and caller_of(sql, job.id) is not None


def _checkpoint(sql: Sql, job: Detail, is_hidden: bool) -> dict[str, object]:
    value = age = None
    if (saved := checkpoint(sql, job.id)) and saved.value and saved.ended_at:
        value = HIDDEN if is_hidden else saved.value
        if len(value) > _SHOWN_CHECKPOINT:
            value = f"{value[:_SHOWN_CHECKPOINT]} [...]"
        age = max((job.now - saved.ended_at).total_seconds(), 0)
    return {"checkpoint": value, "checkpoint_age_seconds": age}


def _needs(job: Detail) -> object:
    try:
        if job.plan and job.slice is not None:
            return [each.needs.dimensions for each in slices_of(job.plan)]
        return job.plan and needs_of(job.plan, None).dimensions
    except GarbledRoute:
        return None


def _value(job: Detail) -> str | None:
    """Return the job's result or latest progress as JSON, or None if the record is an exception."""
    if job.record is None or job.status in ("FAILURE", "REVOKED", "RETRY"):
        return None
    try:
        value = json.dumps(json.loads(job.record)["result"], ensure_ascii=False)
    except GARBLED:  # the query reads only the start of a long result
        value = f"{job.record} [...]"
    return value if job.status == "SUCCESS" else f"{job.status} {value}"
