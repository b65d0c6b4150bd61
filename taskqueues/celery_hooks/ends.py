"""Doing what Celery does when a task fails, for jobs that ended where no task was running."""

from collections.abc import Sequence

from celery import Celery, states
from celery.app.task import Context

from taskqueues.celery_hooks.backend import ResultBackend
from taskqueues.db.sql import Sql
from taskqueues.messages import results
from taskqueues.messages.envelope import call_of
from taskqueues.messages.payload import GARBLED
from taskqueues.store.records import Payload, Result
from taskqueues.store.watch import bad_ends


def report_ends(app: Celery, sql: Sql, job_ids: Sequence[str]) -> None:
    """Call the errbacks of those that failed, and tell a result backend of the app's own."""
    ours = isinstance(app.backend, ResultBackend)
    for job, status, record in bad_ends(sql, job_ids):
        request = _request_of(job)
        if ours:  # the store has told the chain, and a chord reads the rows
            request.chain = request.chord = None
        stored = results.decode(job.id, Result(status, record))["result"]
        app.backend.mark_as_failure(
            job.id,
            ResultBackend(app).exception_to_python(stored),
            request=request,
            store_result=not ours,
            call_errbacks=status == states.FAILURE,
            state=status,
        )


def _request_of(job: Payload) -> Context:
    try:
        args, kwargs, request = call_of(job)
        return Context(request, args=args, kwargs=kwargs, delivery_info={})
    except GARBLED:
        return Context(id=job.id)
