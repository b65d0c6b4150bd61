"""Running Celery's failure handling for jobs that ended without their task raising an error.

Celery's tracer calls the errbacks and sends the signals when a task raises. Nothing does so for a
job that expired, was lost too often or was killed at its time limit. The store therefore enqueues a
system task for those jobs, which runs this.
"""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress

from celery import Celery, Task, signals, states
from celery.app.task import Context

from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.db.sql import Sql
from taskqueues.errors import GARBLED, DatabaseUnavailable
from taskqueues.model.attempts import Outcome
from taskqueues.model.messages import results
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.records import JobState, Payload, Result
from taskqueues.producer.options import HANDED_DOWN
from taskqueues.store.queries.ends import bad_ends
from taskqueues.system.on_behalf import resend_with_headers_of
from taskqueues.worker.pool.outcome import info_about

logger = logging.getLogger(__name__)


def report_ends(
    app: Celery, sql: Sql, job_ids: Sequence[str], system_task: Task | None = None
) -> None:
    """Call the failed jobs' errbacks, and send Celery's signals.

    If the app has another result backend, also store the results there.
    """
    ours = isinstance(app.backend, ResultBackend)
    reader = app.backend if ours else ResultBackend(app)
    for end in bad_ends(sql, job_ids):
        job_id, request = end.payload.id, _request_of(end.payload)
        needs_context = request.errbacks or not ours
        if (
            system_task
            and needs_context
            and resend_with_headers_of(end.payload, system_task, job_id)
        ):
            continue
        request.tags = end.tags or {}
        # An errback that is sent as a job of its own inherits the failed job's tags.
        for errback in request.errbacks or ():
            errback["options"].setdefault(HANDED_DOWN["tags"], request.tags)
        # The store has already updated the chain and the chord, so Celery must not.
        if ours:
            request.chain = request.chord = None
        stored = results.decode(job_id, Result(end.status, end.record))["result"]
        error, failed = reader.exception_to_python(stored), end.status == states.FAILURE
        options = {"store_result": not ours, "call_errbacks": failed, "state": end.status}
        try:
            app.backend.mark_as_failure(job_id, error, request=request, **options)
        except DatabaseUnavailable:
            raise
        except Exception:  # one job's broken errback must not stop the other jobs' errbacks
            logger.exception("The end of job %r could not be reported", job_id)
        task = app.tasks.get(end.payload.task)
        if end.state == JobState.EXPIRED:
            signals.task_revoked.send(
                task, request=request, terminated=False, signum=None, expired=True
            )
        # If the outcome is FAILED, the job's own worker has already sent `task_failure`.
        elif failed and end.outcome != Outcome.FAILED:
            call = {"task_id": job_id, "args": request.args, "kwargs": request.kwargs}
            signals.task_failure.send(
                task, **call, exception=error, traceback=None, einfo=info_about(error)
            )


def _request_of(job: Payload) -> Context:
    try:
        args, kwargs, request = call_of(job)
        return Context(request, args=args, kwargs=kwargs, delivery_info={})
    except GARBLED:
        return Context(id=job.id)


class OtherBackend:
    """Keeps a result backend other than ours in step with what `app.jobs` does."""

    def __init__(self, app: Celery, sql: Sql) -> None:
        self._app, self._sql = app, sql

    def note_cancelled(self, job_ids: Sequence[str]) -> None:
        if job_ids and self._is_used:
            report_ends(self._app, self._sql, job_ids)

    def note_retried(self, job_ids: Collection[str]) -> None:
        """Call this before the retry commits, or it could erase the new result."""
        for job_id in job_ids if self._is_used else ():
            with suppress(NotImplementedError):  # rpc:// keeps no results to forget
                self._app.backend.forget(job_id)

    def chord_members(self, job_ids: Sequence[str]) -> set[str]:
        """Return the unsuccessful jobs among these whose chords that backend has given up."""
        ends = bad_ends(self._sql, job_ids) if self._is_used else ()
        return {end.payload.id for end in ends if _request_of(end.payload).chord}

    @property
    def _is_used(self) -> bool:
        return not isinstance(self._app.backend, ResultBackend)
