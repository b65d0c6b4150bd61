"""What the outbox adds to every task."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import iscoroutine, iscoroutinefunction

from billiard import common as billiard_common
from celery import Signature, Task
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from sqlalchemy.orm import Session

from taskqueues.celery_hooks.parts import parts_of
from taskqueues.celery_hooks.patches.green import is_green
from taskqueues.celery_hooks.running.tracer import ClaimingTracer
from taskqueues.db import framework
from taskqueues.errors import TaskExited, TaskQueuesError, stored_under
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.producer.collect import Collector, apart, collecting, persisting
from taskqueues.worker.event_loop import run_to_end
from taskqueues.worker.run import Run, current_run, running


def adopt(task: Task) -> None:
    """Fit out a task in place, because a custom base class need not inherit from the app's."""
    if vars(task).get("_adopted"):
        return
    task._adopted = True
    kind = type(task)
    kind.__trace__ = ClaimingTracer()
    if not hasattr(kind, "session"):  # a base class with a session of its own keeps it
        kind.session = property(_session, doc="A Session that commits with the job's completion.")
    if not hasattr(kind, "after_commit"):
        kind.after_commit = _after_commit
    task.run = _as_body(task, task.run)
    task.replace = _with_completion(task.replace)
    task.add_to_chord = _with_completion(task.add_to_chord)


def _session(task: Task) -> Session:
    run = _run_of(task, "session")
    return run.session.get() if run.session.is_open else run.wait_out(run.session.get)


def _after_commit(task: Task, function: Callable[[], object]) -> None:
    """Call `function` once the job's end has been committed. It shares `self.session`'s fate."""
    _run_of(task, "commit").after_commit.append(function)


def _run_of(task: Task, wanted: str) -> Run:
    if run := current_run():
        return run
    raise _NotRunning(f"{task.name!r} is not running in this thread, so it has no {wanted}")


@stored_under("taskqueues.celery_hooks.task")
class _NotRunning(TaskQueuesError, AttributeError):
    """Also an AttributeError, for the tools that look at every attribute of a task."""


def _as_body(task: Task, function: Callable[..., object]) -> Callable[..., object]:
    if _is_atomic(task) and iscoroutinefunction(function):
        raise TaskQueuesError(
            f"{task.name!r} is async and has atomic=True, but Django's transactions are "
            "synchronous; drop one of the two"
        )

    @wraps(function)
    def body(*args: object, **kwargs: object) -> object:
        def call() -> object:
            value = function(*args, **kwargs)
            # Whoever calls an async task directly awaits it, too.
            if iscoroutine(value) and not task.request.called_directly:
                return run_to_end(value)
            return value

        def call_in_savepoint() -> object:
            return framework.current().transact(lambda _: call()) if _is_atomic(task) else call()

        run = current_run()
        # `apply` swallows a failure, so its writes must not ride on its caller's transaction.
        if run is None or task.request.is_eager:
            return _without_row(task, call_in_savepoint)
        # A direct call is part of its caller's run.
        if run.task is not task or run.body_started or run.claim is None:
            return call_in_savepoint()
        return _as_job(run, run.claim, call)

    return body


def _is_atomic(task: Task) -> bool:
    return getattr(task, "atomic", False) is True


def _without_row(task: Task, call: Callable[[], object]) -> object:
    store = parts_of(task.app).worker_store
    with running(Run(task, None, store.session(None), Collector(store.database_url))) as run:
        run.body_started = True
        value = call()
        if run.session.is_open:
            run.session.commit_if(lambda _: True)
    run.call_after_commit()
    return value


def _as_job(run: Run, claim: Claim, call: Callable[[], object]) -> object:
    run.body_started, run.sent_before_body = True, run.follow_ups.writes.position()
    # A task's own `.delay()` commits at once, as it would anywhere else.
    collector = run.follow_ups if getattr(run.task, "sends_with_completion", False) else None
    try:
        if _is_atomic(run.task):
            run.wait_out(lambda: run.session.open(on_framework=True))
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
        # billiard's SIGTERM handler raises SystemExit too, and sets this flag first.
        told_to = billiard_common._should_have_exited[0]
        if told_to or isinstance(error, Exception) or is_green(error):
            raise
        raise TaskExited(f"the task raised {error!r}") from error


def _with_completion(send: Callable[..., object]) -> Callable[..., object]:
    """Have what it sends commit with the job's end. What is `lazy`, the task sends by itself."""

    @wraps(send)
    def wrapper(sig: Signature, *args: object, **options: object) -> object:
        run = current_run()
        if not (run and run.claim) or any(args) or options.get("lazy"):
            with apart():
                return send(sig, *args, **options)
        with collecting(replace(run.follow_ups, continues=False)):
            return send(sig, *args, **options)

    return wrapper
