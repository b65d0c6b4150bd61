"""Ending jobs from outside their run, with the consequences that Celery would have drawn."""

import logging
from collections.abc import Sequence
from typing import Any

from celery import states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError
from sqlalchemy import Connection, text

from taskqueues._text import storable
from taskqueues.celery_hooks.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.messages.envelope import stored_request
from taskqueues.messages.payload import GARBLED
from taskqueues.parts import Outbox, outbox_of
from taskqueues.producer.collect import Batch, gathering
from taskqueues.store.records import JobState
from taskqueues.store.results import encode_error
from taskqueues.store.system import SystemTask, send_on_end

logger = logging.getLogger(__name__)

_END = text("""
    UPDATE taskqueues.jobs
    SET state = :state, ended_at = taskqueues.now(), error = :error,
        status = :status, result = :record,
        key_digest = NULL, review_at = NULL, token = CASE WHEN :let_finish THEN token END
    WHERE id = ANY(:ids) AND ended_at IS NULL
    RETURNING id, task, envelope, body, on_end
""")
_READ_FAILED = text(
    "SELECT id, task, envelope, body FROM taskqueues.jobs WHERE id = :id AND status = 'FAILURE'"
)


def end_jobs(
    outbox: Outbox,
    connection: Connection,
    ids: Sequence[str],
    state: JobState,
    reason: str | BaseException,
    *,
    let_finish: bool = False,
) -> int:
    """End those of the jobs that have not ended, and the rest of their chains.

    A running job is fenced. With `let_finish` it keeps its token, so its worker does not kill it.
    """
    revoked = state in (JobState.CANCELLED, JobState.EXPIRED)
    status = states.REVOKED if revoked else states.FAILURE
    if isinstance(reason, str):
        description = reason
        error: BaseException = TaskRevokedError(reason) if revoked else TaskQueuesError(reason)
    else:
        description, error = f"{type(reason).__name__}: {reason}", reason
    params = {"ids": list(ids), "state": state.value, "error": storable(description)}
    stored = encode_error(status, error)
    rows = connection.execute(_END, {**params, **stored._asdict(), "let_finish": let_finish}).all()

    follow_ups = Batch(outbox)
    with gathering(follow_ups):
        for row in rows:
            try:
                send_on_end(outbox.app, row.on_end)
                _tell_dependants(outbox, row.id, request_of(row), status, error)
            except Exception:
                logger.exception("Job %r ended, but what depends on it was not told", row.id)
    follow_ups.write(connection, refuse_taken_ids=False)
    return len(rows)


def request_of(row: Any) -> Context:
    """Rebuild Celery's view of a stored message, or an empty one if it is garbled."""
    try:
        args, kwargs, request = stored_request(row.id, row.task, row.envelope, row.body)
        return Context(request, args=args, kwargs=kwargs, delivery_info={})
    except GARBLED:
        return Context()


def _tell_dependants(
    outbox: Outbox, job_id: str, request: Context, status: str, error: BaseException
) -> None:
    backend = outbox.app.backend
    if request.chain or not isinstance(backend, ResultBackend):
        backend.mark_as_failure(job_id, error, request=request, call_errbacks=False, state=status)
    if request.errbacks and status == states.FAILURE:
        # Celery calls most errbacks in place, and users' code must not run in a relay.
        CALL_ERRBACKS.send(outbox.app, job_id)


def _call_errbacks(task: Any, job_id: str) -> None:
    outbox = outbox_of(task.app)
    for row in outbox.db.execute(_READ_FAILED, id=job_id):
        request = request_of(row)
        request.chain = request.chord = None
        error = ResultBackend(task.app).get_result(job_id)
        task.app.backend.mark_as_failure(job_id, error, request=request, store_result=False)


CALL_ERRBACKS = SystemTask("taskqueues-call-errbacks", _call_errbacks)
