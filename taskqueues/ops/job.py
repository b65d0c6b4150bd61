"""One job, as `jobs show` and its page show it."""

from dataclasses import fields

from taskqueues._text import check_name
from taskqueues.db.sql import Sql
from taskqueues.jobs import not_found
from taskqueues.messages.envelope import call_of
from taskqueues.messages.payload import GARBLED
from taskqueues.store import report
from taskqueues.store.records import Job
from taskqueues.store.report import Detail


def find_job(sql: Sql, job_id: str) -> Detail:
    if job := report.detail(sql, check_name(job_id, "the job id")):
        return job
    raise not_found(job_id)


def shown_fields(job: Detail) -> dict[str, object]:
    """The arguments are in Celery's shortened forms, which `argsrepr=` and `kwargsrepr=` mask."""
    try:
        request = call_of(job.payload).request
    except GARBLED:
        request = {}
    return {
        **{field.name: getattr(job, field.name) for field in fields(Job)},
        "priority": job.priority,
        "expires_at": job.expires_at,
        "args": request.get("argsrepr"),
        "kwargs": request.get("kwargsrepr"),
        "lost_deliveries": job.lost,
    }
