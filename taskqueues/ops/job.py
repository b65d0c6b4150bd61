"""One job, as `jobs show` and its page show it."""

import json
from dataclasses import fields

from taskqueues.api.jobs import not_found
from taskqueues.db.sql import Sql
from taskqueues.matching.routes import GarbledRoute, needs_of, slices_of
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.records import Job, JobState
from taskqueues.model.saved import CHECKPOINT
from taskqueues.model.text import check_name
from taskqueues.store.lifecycle import saved
from taskqueues.store.queries import report, runs
from taskqueues.store.queries.report import Detail

_SHOWN_CHECKPOINT = 5000


def find_job(sql: Sql, job_id: str) -> Detail:
    if job := report.detail(sql, check_name(job_id, "the job id")):
        return job
    raise not_found(job_id)


def shown_fields(sql: Sql, job: Detail) -> dict[str, object]:
    """The arguments are in Celery's shortened forms, which `argsrepr=` and `kwargsrepr=` mask."""
    try:
        request = call_of(job.payload).request
    except GARBLED:
        request = {}
    run = runs.of_job(sql, job.id)
    return {
        **{field.name: getattr(job, field.name) for field in fields(Job)},
        "stopping": bool(run and run.stopping),
        "holds": run.devices if run else {},
        "priority": job.priority,
        "expires_at": job.expires_at,
        "args": request.get("argsrepr"),
        "kwargs": request.get("kwargsrepr"),
        "lost_deliveries": job.lost,
        "needs": _needs(job),
        "progress" if job.state == JobState.RUNNING else "result": _value(job),
        **_checkpoint(sql, job),
    }


def _checkpoint(sql: Sql, job: Detail) -> dict[str, object]:
    value = age = None
    for each in saved.read(sql, job.id):
        if each.name == CHECKPOINT and each.value and each.ended_at:
            value = each.value
            if len(value) > _SHOWN_CHECKPOINT:
                value = f"{value[:_SHOWN_CHECKPOINT]} [...]"
            age = max((job.now - each.ended_at).total_seconds(), 0)
    return {"checkpoint": value, "checkpoint_age_seconds": age}


def _needs(job: Detail) -> object:
    try:
        if job.plan and job.slice is not None:
            return [each.needs.dimensions for each in slices_of(job.plan)]
        return job.plan and needs_of(job.plan, None).dimensions
    except GarbledRoute:
        return None


def _value(job: Detail) -> str | None:
    """Return what it returned, or its latest progress, as JSON. An exception is in its error."""
    if job.record is None or job.status in ("FAILURE", "REVOKED", "RETRY"):
        return None
    try:
        value = json.dumps(json.loads(job.record)["result"], ensure_ascii=False)
    except GARBLED:  # only its start has been read
        value = f"{job.record} [...]"
    return value if job.status == "SUCCESS" else f"{job.status} {value}"
