"""Celery's events for the jobs of a pack. The pack's own message has none."""

import logging
from functools import partial

from billiard.einfo import ExceptionInfo
from celery import Task, signals
from celery.app.task import Context
from celery.events import EventDispatcher
from celery.exceptions import Ignore, Retry, TimeLimitExceeded
from celery.utils.saferepr import saferepr
from celery.worker.request import Request

from taskqueues.celery_hooks.patches.before_5_7 import CALLS_HOOKS, time_out
from taskqueues.model.messages.payload import Decoded
from taskqueues.worker.main.supervisor import Assignment, Cause
from taskqueues.worker.pool.outcome import exception_in, info_about
from taskqueues.worker.pool.task import without_row
from taskqueues.worker.pool.turn import RECEIVED, Report

_LONGEST_REPR = 1024


logger = logging.getLogger(__name__)


def are_wanted(dispatcher: EventDispatcher | None, task: Task) -> bool:
    if not (dispatcher and dispatcher.enabled and task.send_events):
        return False
    return "task" in (dispatcher.groups or ["task"])


def send_start(dispatcher: EventDispatcher, task: Task, job_id: str, request: Decoded) -> None:
    received = {name: request.get(name) for name in RECEIVED}
    received.update(args=received.pop("argsrepr"), kwargs=received.pop("kwargsrepr"))
    dispatcher.send("task-received", uuid=job_id, name=task.name, **received)
    dispatcher.send("task-started", uuid=job_id)


def send_all(dispatcher: EventDispatcher, task: Task, report: Report) -> None:
    send_start(dispatcher, task, report.job_id, report.received)
    send_end(dispatcher, report)


def send_end(dispatcher: EventDispatcher, report: Report) -> None:
    error = report.error and exception_in(report.error)
    if report.error is None or isinstance(error, Ignore):
        result = {"result": report.shown_result, "runtime": report.runtime}
        dispatcher.send("task-succeeded", uuid=report.job_id, **result)
        return
    kind, shown = (
        ("task-retried", error.exc) if isinstance(error, Retry) else ("task-failed", error)
    )
    failure = {"exception": saferepr(shown, _LONGEST_REPR), "traceback": report.error.traceback}
    dispatcher.send(kind, uuid=report.job_id, **failure)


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
    info = info_about(TimeLimitExceeded(limit))
    try:
        without_row(request.task, partial(time_out, request, limit, info))
    except Exception:
        logger.exception("A hook failed after job %r overran its time limit", request.id)
    request.on_failure(info, send_failed_event=not CALLS_HOOKS, return_ok=True)
