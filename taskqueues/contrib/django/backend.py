"""A backend for Django's Tasks API.

Every Django task runs through the same Celery task, `RUN`, which imports it by its path.
"""

from collections.abc import Mapping
from datetime import datetime
from importlib import import_module
from traceback import format_exception
from typing import Any

import django
from celery import Task, shared_task
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from taskqueues.contrib.django import conf
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.records import JobState
from taskqueues.ops.job import find_job
from taskqueues.running.run import current_run
from taskqueues.worker.pool.outcome import CutShort

_API = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
_base, _exceptions, _signals = (
    import_module(f"{_API}.{name}") for name in ("base", "exceptions", "signals")
)
_BaseTaskBackend: Any = import_module(f"{_API}.backends.base").BaseTaskBackend

# What `_task_at` raises if this version of the code lacks a job's function, queue or backend.
_UNKNOWN = (ImportError, ImproperlyConfigured, _exceptions.TaskException)

_STATUSES = {
    JobState.PENDING: "READY",
    JobState.QUEUED: "READY",
    JobState.RUNNING: "RUNNING",
    JobState.SUCCEEDED: "SUCCESSFUL",
}


class Backend(_BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        result = _result(task, "", args, kwargs, self.alias, enqueued_at=timezone.now())
        run_after = task.run_after and task.run_after.astimezone()
        using = {"backend": self.alias, "priority": task.priority, "queue_name": task.queue_name}
        options = dict(self.options.get("queues", {}).get(task.queue_name, {}))
        is_routed = options.keys() & {"dimensions", "slices", "resources"}
        if task.queue_name != "default" and not is_routed:
            options.setdefault("queue", task.queue_name)
        options["tags"] = {"django_task": task.module_path[-128:], **options.get("tags", {})}
        sent = conf.app().send_task(
            RUN,
            [task.module_path, result.args, result.kwargs, using | {"run_after": run_after}],
            **{"priority": _priority(task.priority), "shadow": task.module_path, **options},
            eta=run_after,
        )
        object.__setattr__(result, "id", sent.id)
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        app = conf.app()
        try:
            job = find_job(app._parts.db, result_id)
        except DatabaseUnavailable:
            raise
        except TaskQueuesError as error:  # the id is unknown, or is not a valid id
            raise _exceptions.TaskResultDoesNotExist(result_id) from error
        if job.task != RUN:
            raise _exceptions.TaskResultDoesNotExist(result_id)
        path, args, kwargs, using = call_of(job.payload).args
        try:
            task = _task_at(path, using)
        except _UNKNOWN:
            task = self._stand_in(path)
        attempts = [x for x in app.jobs.history(job.id) if x.outcome != Outcome.UNKNOWN_TASK]
        status = _STATUSES.get(job.state, "FAILED")
        result = _result(
            task,
            job.id,
            args,
            kwargs,
            self.alias,
            status=_base.TaskResultStatus(status),
            enqueued_at=_as_djangos(job.created_at),
            started_at=_as_djangos(attempts[0].started_at if attempts else None),
            last_attempted_at=_as_djangos(attempts[-1].started_at if attempts else None),
            finished_at=_as_djangos(job.ended_at),
            worker_ids=[attempt.worker for attempt in attempts],
        )
        if status == "FAILED":
            result.errors.append(_error(app.AsyncResult(job.id).result, job.error or ""))
        elif status == "SUCCESSFUL":
            object.__setattr__(result, "_return_value", app.AsyncResult(job.id).result)
        return result

    def _stand_in(self, path: Any) -> Any:
        """Return a placeholder for a task that cannot be imported, as a `TaskResult` needs one."""

        def missing(*_args: object, **_kwargs: object) -> None:
            raise TaskQueuesError(f"{path!r} is not a task in this version of the code")

        missing.__module__, _, missing.__qualname__ = path.rpartition(".")
        missing.__name__ = missing.__qualname__
        queue_name = min(self.queues, default="default")
        return _base.task(missing, backend=self.alias, queue_name=queue_name)


def _run(job: Task, path: str, args: Any, kwargs: Any, using: Mapping[str, object]) -> object:
    try:
        task = _task_at(path, using)
    except _UNKNOWN as error:
        if not ((run := current_run()) and run.claim):
            raise
        reason = f"worker {job.request.hostname!r} does not know the task {path!r} ({error})"
        raise CutShort(Ending(run.claim.id, Outcome.UNKNOWN_TASK, reason)) from error
    backend = task.get_backend()
    result = backend.get_result(job.request.id)

    def finish(status: str, value: object = None) -> None:
        ending = {"status": _base.TaskResultStatus(status), "finished_at": timezone.now()}
        for name, field in {**ending, "_return_value": value}.items():
            object.__setattr__(result, name, field)
        _signals.task_finished.send(type(backend), task_result=result)

    _signals.task_started.send(type(backend), task_result=result)
    context = [_base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = _base.normalize_json(task.call(*context, *args, **kwargs))
    except Exception as error:
        result.errors.append(_error(error, "".join(format_exception(error))))
        finish("FAILED")
        raise
    job.after_commit(lambda: finish("SUCCESSFUL", value))
    return value


# Stored jobs contain this name and the arguments of `_run`, and may outlive a release. So neither
# may change incompatibly.
RUN = "taskqueues-django-task"
shared_task(name=RUN, bind=True, ignore_result=False)(_run)


def _task_at(path: Any, using: Any) -> Any:
    if not isinstance(task := import_string(path), _base.Task):
        raise ImportError(f"{path!r} is not a task of Django's; decorate it with @task")
    run_after = _as_djangos(using["run_after"])
    return task.using(**{**using, "run_after": run_after})


def _result(task: Any, result_id: str, args: Any, kwargs: Any, backend: str, **known: Any) -> Any:
    times = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    fields = {"status": _base.TaskResultStatus.READY, "errors": [], "worker_ids": [], **times}
    return _base.TaskResult(
        task=task, id=result_id, args=args, kwargs=kwargs, backend=backend, **fields | known
    )


def _error(error: object, traceback: str) -> Any:
    kind = type(error) if isinstance(error, BaseException) else TaskQueuesError
    path = f"{kind.__module__}.{kind.__qualname__}"
    return _base.TaskError(exception_class_path=path, traceback=traceback)


def _priority(djangos: int) -> int:
    """Convert Django's priority (-100 to 100, highest first) to Celery's on Redis.

    That has four levels, 0, 3, 6 and 9, and the lowest number goes first.
    """
    if djangos >= 50:
        return 0
    if djangos > 0:
        return 3
    return 6 if djangos == 0 else 9


def _as_djangos(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
