"""Celery's events for the jobs of a pack. The pack's own message has none."""

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import Task
from celery.events import EventDispatcher
from celery.exceptions import Ignore, Retry
from celery.utils.saferepr import saferepr

from taskqueues.model.messages.payload import Decoded
from taskqueues.worker.pool.deliveries import RECEIVED, Report

_LONGEST_REPR = 1024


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


def exception_in(info: ExceptionInfo) -> BaseException:
    error: BaseException = info.exception
    return info.exception.exc if isinstance(error, ExceptionWithTraceback) else error


def info_about(error: BaseException) -> ExceptionInfo:
    try:
        raise error
    except BaseException:  # noqa: BLE001 - ExceptionInfo reads the exception being handled
        return ExceptionInfo()
