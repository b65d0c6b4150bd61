"""What the outbox adds to every task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery.exceptions import Ignore, SoftTimeLimitExceeded
from sqlalchemy.orm import Session

from taskqueues._text import first_line
from taskqueues.celery_hooks.tracer import ClaimingTracer
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.parts import outbox_of
from taskqueues.producer.collect import gathering
from taskqueues.worker.run import Run, current_run, running


def adopt(task: Any) -> None:
    """Fit out a task in place, because a custom base class need not inherit from the app's."""
    if vars(task).get("_adopted"):
        return
    task._adopted = True
    kind = type(task)
    kind.__trace__ = ClaimingTracer()
    if not hasattr(kind, "session"):  # a base class with a session of its own keeps it
        kind.session = property(_session, doc="A Session that commits with the job's completion.")
    task.run = _as_body(task, task.run)
    task.replace = _with_completion(task.replace)


def _session(task: Any) -> Session:
    run = current_run()
    if run is None:
        raise _NoSession(f"{task.name!r} is not running in this thread, so it has no session")
    return run.session.get()


class _NoSession(TaskQueuesError, AttributeError):
    """Also an AttributeError, for the tools that look at every attribute of a task."""


def _as_body(task: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def body(*args: Any, **kwargs: Any) -> Any:
        run = current_run()
        # `apply` swallows a failure, so its writes must not ride on its caller's transaction.
        if run is None or task.request.is_eager:
            return _without_row(task, lambda: function(*args, **kwargs))
        if run.task is not task or run.body_started:  # a direct call is part of its caller's run
            return function(*args, **kwargs)
        return _as_job(run, lambda: function(*args, **kwargs))

    return body


def _without_row(task: Any, call: Callable[[], Any]) -> Any:
    with running(outbox_of(task.app), task, None) as run:
        run.body_started = True
        value = call()
        if run.session.is_open:
            run.session.commit_if(lambda _: True)
        return value


def _as_job(run: Run, call: Callable[[], Any]) -> Any:
    run.body_started, run.sent_before_body = True, len(run.follow_ups.jobs)
    # A task's own `.delay()` commits at once, as it would anywhere else.
    batch = run.follow_ups if getattr(run.task, "sends_with_completion", False) else None
    try:
        with gathering(batch):
            value = call()
        run.session.prepare()
        return value
    except Ignore:
        raise
    except Exception as error:
        spoiled = run.session.is_broken or isinstance(error, DatabaseUnavailable)
        run.session.close()
        if spoiled:
            run.spoiled_by = f"the database connection broke ({first_line(error)})"
        elif isinstance(error, SoftTimeLimitExceeded) and run.claim and run.claim.is_batched:
            run.spoiled_by = "its batch ran out of time"
        if run.spoiled_by:
            # `Ignore` keeps Celery from calling errbacks for what is not the task's failure.
            raise Ignore from error
        raise


def _with_completion(replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(replace)
    def wrapper(sig: Any) -> Any:
        run = current_run()
        with gathering(run.follow_ups if run and run.claim else None):
            return replace(sig)

    return wrapper
