"""What the outbox adds to every task."""

from collections.abc import Callable
from functools import wraps

from billiard import common as billiard_common
from celery import Signature, Task
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from sqlalchemy.orm import Session

from taskqueues.celery_hooks.parts import parts_of
from taskqueues.celery_hooks.tracer import ClaimingTracer
from taskqueues.errors import TaskExited, TaskQueuesError
from taskqueues.producer.collect import Collector, collecting, persisting
from taskqueues.store.records import Claim, Ending, Outcome
from taskqueues.worker.run import Run, current_run, running

_GREEN = ("eventlet", "gevent", "greenlet")


def adopt(task: Task) -> None:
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


def _session(task: Task) -> Session:
    run = current_run()
    if run is None:
        raise _NoSession(f"{task.name!r} is not running in this thread, so it has no session")
    return run.session.get() if run.session.is_open else run.wait_out(run.session.get)


class _NoSession(TaskQueuesError, AttributeError):
    """Also an AttributeError, for the tools that look at every attribute of a task."""


def _as_body(task: Task, function: Callable[..., object]) -> Callable[..., object]:
    @wraps(function)
    def body(*args: object, **kwargs: object) -> object:
        run = current_run()
        # `apply` swallows a failure, so its writes must not ride on its caller's transaction.
        if run is None or task.request.is_eager:
            return _without_row(task, lambda: function(*args, **kwargs))
        # A direct call is part of its caller's run.
        if run.task is not task or run.body_started or run.claim is None:
            return function(*args, **kwargs)
        return _as_job(run, run.claim, lambda: function(*args, **kwargs))

    return body


def _without_row(task: Task, call: Callable[[], object]) -> object:
    store = parts_of(task.app).worker_store
    with running(Run(task, None, store.session(None), Collector(store.database_url))) as run:
        run.body_started = True
        value = call()
        if run.session.is_open:
            run.session.commit_if(lambda _: True)
        return value


def _as_job(run: Run, claim: Claim, call: Callable[[], object]) -> object:
    run.body_started, run.sent_before_body = True, len(run.follow_ups.writes.jobs)
    # A task's own `.delay()` commits at once, as it would anywhere else.
    collector = run.follow_ups if getattr(run.task, "sends_with_completion", False) else None
    try:
        with collecting(collector), persisting(run.wait_out):
            value = _without_exit(call)
        run.session.prepare()
        return value
    except Ignore:
        raise
    except Exception as error:
        run.cut_short = run.trouble_behind(error)
        run.session.close()
        if isinstance(error, SoftTimeLimitExceeded) and claim.body:
            run.cut_short = Ending(claim.id, Outcome.LOST, "its batch ran out of time")
        if run.cut_short:
            # `Ignore` keeps Celery from calling errbacks for what is not the task's failure.
            raise Ignore from error
        raise


def _without_exit(call: Callable[[], object]) -> object:
    try:
        return call()
    except BaseException as error:
        # billiard's SIGTERM handler raises SystemExit too, and sets this flag first. A green pool
        # stops a task with exceptions of its own.
        told_to = billiard_common._should_have_exited[0]
        if told_to or isinstance(error, Exception) or type(error).__module__.startswith(_GREEN):
            raise
        raise TaskExited(f"the task raised {error!r}") from error


def _with_completion(replace: Callable[[Signature], object]) -> Callable[[Signature], object]:
    @wraps(replace)
    def wrapper(sig: Signature) -> object:
        run = current_run()
        with collecting(run.follow_ups if run and run.claim else None):
            return replace(sig)

    return wrapper
