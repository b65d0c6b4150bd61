"""The events, signals and hooks for a run that was stopped or died. The main process sends them."""

import logging
from functools import partial

from billiard.einfo import ExceptionInfo
from celery import signals
from celery.app.task import Context
from celery.exceptions import TimeLimitExceeded
from celery.worker.request import Request

from taskqueues.celery_hooks.patches.time_limit import CALLS_HOOKS, time_out
from taskqueues.worker.main import events
from taskqueues.worker.main.supervisor import Assignment, Cause
from taskqueues.worker.pool.task import without_row

logger = logging.getLogger(__name__)


def say_stopped(
    assignment: Assignment, error: BaseException, info: ExceptionInfo | None, request: Request
) -> None:
    if assignment.cause is Cause.TERMINATED:
        say_revoked(request, assignment.stop_signal)
    elif assignment.cause is Cause.TIME_LIMIT:
        _say_timed_out(request, assignment.time_limit)
    elif assignment.cause not in (Cause.LEASE_LOST, Cause.SLOW_HOOK):
        request.send_event("task-retried", exception=repr(error), traceback=info and info.traceback)


def say_revoked(request: Request, signum: int | None) -> None:
    how = {"terminated": signum is not None, "signum": signum, "expired": False}
    request.send_event("task-revoked", **how)
    signals.task_revoked.send(request.task, request=Context(request.request_dict), **how)


def _say_timed_out(request: Request, limit: float | None) -> None:
    info = events.info_about(TimeLimitExceeded(limit))
    try:
        without_row(request.task, partial(time_out, request, limit, info))
    except Exception:
        logger.exception("A hook failed after job %r overran its time limit", request.id)
    request.on_failure(info, send_failed_event=not CALLS_HOOKS, return_ok=True)
