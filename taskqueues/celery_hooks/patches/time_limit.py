"""The task's failure hooks after a hard time limit, which Celery calls only from 5.7 on."""

import celery
from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.exceptions import TimeLimitExceeded
from celery.worker.request import Request

# If it does, it also sends the event `task-failed`.
CALLS_HOOKS = celery.VERSION >= (5, 7)


def time_out(request: Request, limit: float | None, info: ExceptionInfo) -> None:
    request.on_timeout(False, limit)
    if CALLS_HOOKS:
        return
    task, error = request.task, TimeLimitExceeded(limit)
    task.on_failure(error, request.id, request.args, request.kwargs, info)
    task.after_return(states.FAILURE, error, request.id, request.args, request.kwargs, None)
    signals.task_failure.send(
        sender=task,
        task_id=request.id,
        exception=error,
        args=request.args,
        kwargs=request.kwargs,
        traceback=None,
        einfo=info,
    )
