"""What the library adds to every task: `self.session`, `after_commit`, and a wrapper on `run`.

The wrapper runs `async def` functions, applies `atomic=True`, and rolls the task's transaction back
if it raises.
"""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial, wraps
from inspect import iscoroutine

from celery import Celery, Signature, Task
from celery.app.registry import TaskRegistry
from celery.exceptions import Ignore, TaskPredicate
from sqlalchemy.orm import Session

from taskqueues.celery_hooks.patches.green import is_gevent_error
from taskqueues.celery_hooks.patches.prefork import got_sigterm
from taskqueues.db import framework
from taskqueues.errors import TaskExited, TaskQueuesError, needs_the_database, stored_under
from taskqueues.producer.collect import Collector, collecting, is_transactional, sending
from taskqueues.producer.other_packages import lock_package_of
from taskqueues.producer.task_rules import check_rules, is_async
from taskqueues.running.functions.parts import parts_of
from taskqueues.running.functions.writes import refuse_to_resend, step_of
from taskqueues.running.run import Run, Stopped, current_run, running
from taskqueues.servers.interface import servers_of
from taskqueues.worker.pool.attempt import leave_if_forked
from taskqueues.worker.pool.event_loop import run_to_end
from taskqueues.worker.pool.outcome import CutShort

_CANVASES = ("celery.chain", "celery.group", "celery.chord", "celery.chunks")


def adopt(task: Task) -> None:
    """Add these features to a task, in place. Calling this again does nothing.

    A base class could not do it, since a task's custom base need not inherit from the app's.
    """
    if vars(task).get("taskqueues_adopted"):
        return
    task.taskqueues_adopted = True
    kind = type(task)
    if not hasattr(kind, "session"):  # a base class with a session of its own keeps it
        kind.session = property(_session, doc="A Session that commits with the job's completion.")
    if not hasattr(kind, "after_commit"):
        kind.after_commit = _after_commit
    task.run = _as_body(task, task.run)
    task.replace = _noting_replacement(_with_completion(task, task.replace))
    task.add_to_chord = _with_completion(task, task.add_to_chord)
    if package := lock_package_of(task):
        task.apply_async = _outside_transactions(task, package, task.apply_async)


def _outside_transactions(
    task: Task, package: str, send: Callable[..., object]
) -> Callable[..., object]:
    """Wrap the `apply_async` of a task with a lock, to refuse a call before it takes that lock."""

    @wraps(send)
    def wrapper(*args: object, **options: object) -> object:
        if is_transactional() or options.get("transactional"):
            raise TaskQueuesError(
                f"{task.name!r} cannot join a transaction, since a rollback would leave its "
                f"{package} lock behind; use key= instead of the lock, or call .delay()"
            )
        return send(*args, **options)

    return wrapper


def _session(task: Task) -> Session:
    return _run_of(task, "session").session()


def _after_commit(task: Task, function: Callable[[], object]) -> None:
    """Call `function` after the job's end commits. It is dropped if `self.session` rolls back."""
    run = _run_of(task, "commit")
    (step_of(run) or run).after_commit.append(function)


def _run_of(task: Task, wanted: str) -> Run:
    if run := current_run():
        return run
    raise _NotRunning(f"{task.name!r} is not running in this thread, so it has no {wanted}")


@stored_under("taskqueues.celery_hooks.task")
class _NotRunning(TaskQueuesError, AttributeError):
    """Also an AttributeError, so that tools which inspect every attribute of a task do not fail."""


def _as_body(task: Task, function: Callable[..., object]) -> Callable[..., object]:
    """Wrap a task's function, for each way of calling it: as a job, without a job, or directly."""
    if _is_atomic(task) and is_async(task):
        raise TaskQueuesError(
            f"{task.name!r} is async and has atomic=True, but Django's transactions are "
            "synchronous; drop one of the two"
        )

    @wraps(function)
    def body(*args: object, **kwargs: object) -> object:
        def call() -> object:
            return _value_of(task, function(*args, **kwargs))

        run, request = current_run(), task.request
        if run and run.sent_before_body is None and run.is_job(request.id) and not request.is_eager:
            return as_job(task, run, call)

        def call_in_savepoint() -> object:
            return framework.current().transact(lambda _: call()) if _is_atomic(task) else call()

        # `apply` swallows a failure, so an eager task gets its own transaction. Otherwise a failed
        # task's writes would commit with its caller's.
        if run is None or request.is_eager:
            return without_row(task, call_in_savepoint)
        # One task has called another as a plain function, so the callee is part of the caller's
        # run.
        return call_in_savepoint()

    return body


def awaited(app: Celery, function: Callable[..., object]) -> Callable[..., object]:
    """Wrap an `async def` task function, so that it returns its value and not a coroutine."""

    @wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        return _value_of(app.current_task, function(*args, **kwargs))

    return wrapper


def _value_of(task: Task | None, returned: object) -> object:
    """Run `returned` if it is a coroutine. After a direct call, the caller awaits it instead."""
    if iscoroutine(returned) and task and not task.request.called_directly:
        return run_to_end(returned)
    return returned


def _is_atomic(task: Task) -> bool:
    return getattr(task, "atomic", False) is True


def without_row(task: Task, call: Callable[[], object]) -> object:
    """Call a task that has no job, such as an eager one, and commit its session if it returns."""
    servers = servers_of(task.app)
    run = Run(servers, None, servers.transaction(None), Collector(servers.database_url))
    with running(run), closing(run.transaction):
        value = call()
        if run.transaction.is_open:
            run.transaction.commit_if(lambda _: True)
    run.call_after_commit()
    return value


def as_job(task: Task, run: Run, call: Callable[[], object]) -> object:
    """Call a job's task function, and leave its transaction ready to commit with the job's end.

    If the function raises, its writes are rolled back. If the database or a shutdown was at fault,
    the error is replaced with `CutShort`, so that the job runs again instead of failing.
    """
    run.sent_before_body = run.follow_ups.writes.sends_so_far()
    run.chain = tuple(task.request.chain or ())
    # A task's own `.delay()` commits at once, as it would anywhere else. Only a task with
    # `sends_with_completion`, as the system's have, sends in the transaction that ends its job.
    collector = run.follow_ups if getattr(task, "sends_with_completion", False) else None
    try:
        if _is_atomic(task):
            if run.servers.settings.gateway_url:
                raise needs_the_database("atomic=True")
            run.retry_during_outage(lambda: run.transaction.open(on_framework=True))
        with collecting(collector):
            value = _with_parts(task, run, call)
        run.transaction.prepare()
        return value
    except Ignore:
        if not run.left_with:
            run.transaction.gather()
        raise
    except Exception as error:
        if run.parts:
            run.parts.errors.failure = error
        trouble = run.ending_if_not_at_fault(error)
        run.transaction.close()
        if trouble:
            raise CutShort(trouble) from error
        raise


def _with_parts(task: Task, run: Run, call: Callable[[], object]) -> object:
    """Call the task's function, which alone may have steps and waits, and return its value.

    If it has ended its attempt early, as with a wait or `hand_back`, raise `CutShort` with that
    ending, whatever the task has raised or returned since.
    """
    outside, run.without_parts = run.without_parts, getattr(task, "taskqueues_without_parts", None)
    run.request = task.request
    try:
        value = _with_exit_as_failure(call)
        # A later attempt may have returned before its first part, and so skipped all saved ones.
        if run.parts or (run.claim and run.claim.number > 1 and not run.without_parts):
            parts_of(run).check_return()
    except Exception:
        if not run.left_with:
            raise
    finally:
        run.without_parts, run.request = outside, None
    if run.left_with:
        run.left_with = refuse_to_resend(run.left_with, run.sent_outside_steps)
        raise CutShort(run.left_with)
    return value


def _with_exit_as_failure(call: Callable[[], object]) -> object:
    """Make a `BaseException` such as `SystemExit` fail the job, unless the pool is stopping it."""
    claimer = os.getpid()
    try:
        try:
            return call()
        finally:
            leave_if_forked(claimer)
    except BaseException as error:
        # `self.retry` in a child of a TaskGroup arrives in an exception group.
        members = error.exceptions if isinstance(error, ExceptionGroup) else ()
        if len(members) == 1 and isinstance(members[0], TaskPredicate):
            raise members[0] from None
        if isinstance(error, Exception | Stopped) or got_sigterm() or is_gevent_error(error):
            raise
        raise TaskExited(f"the task raised {error!r}") from error


def _noting_replacement(send: Callable[..., object]) -> Callable[..., object]:
    """Wrap `Task.replace`, so that the `Ignore` that it raises can be told from the task's own."""

    @wraps(send)
    def wrapper(sig: Signature, *args: object, **options: object) -> object:
        if (run := current_run()) and run.parts and run.parts.has_deferred:
            raise TaskQueuesError(
                "this job has deferred jobs, which self.replace would send before its replacement "
                "has run; use job.call instead"
            )
        if run and run.claim and sig.task in _CANVASES:
            is_keyed = partial(run.servers.runs_in_key_order, run.claim.id)
            if run.retry_during_outage(is_keyed):
                raise TaskQueuesError(
                    "this job has a key, and self.replace with a canvas would let the next job "
                    "with that key start before the canvas has ended; use job.call instead"
                )
        try:
            return send(sig, *args, **options)
        except Ignore:
            if run:
                run.is_replaced = True
            raise

    return wrapper


def _with_completion(task: Task, send: Callable[..., object]) -> Callable[..., object]:
    """Wrap `replace` or `add_to_chord`, so that what it sends commits with the job's end.

    There are two exceptions: a task that came in a plain Celery message has no such commit, and
    with `lazy=True` the task itself sends the new member later. In those cases the writes commit at
    once. They do so outside Django's transaction, since the `Ignore` that `replace` raises would
    roll that back.
    """

    @wraps(send)
    def wrapper(sig: Signature, *args: object, **options: object) -> object:
        run, servers = current_run(), servers_of(task.app)
        if servers.settings.gateway_url:
            raise needs_the_database(f"self.{send.__name__}")
        if run and run.claim and not any(args) and not options.get("lazy"):
            with collecting(replace(run.follow_ups, continues=False)):
                return send(sig, *args, **options)
        with sending(servers, apart=True):
            try:
                return send(sig, *args, **options)
            except Ignore as raised:
                ignore = raised
        raise ignore

    return wrapper


class OutboxRegistry(TaskRegistry):  # type: ignore[misc]
    """Checks and adopts each task as it is registered, whatever its base class or decorator."""

    def __setitem__(self, name: str, task: Task) -> None:
        check_rules(task, self.values())
        adopt(task)
        super().__setitem__(name, task)
