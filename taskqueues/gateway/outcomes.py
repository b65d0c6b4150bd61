"""Ends a remote attempt.

We run an ordinary local attempt on the claim that the worker already holds, with the task function
replaced by the reported outcome. So chains, chords and callbacks work as they do on a local worker.
The task's hooks and Celery's signals are not called here: that is up to the worker that ran the
function.
"""

import json
import sys
from contextlib import closing
from functools import cache, partial
from typing import cast

from celery import Celery, Task, exceptions, states
from celery.app.task import Context as Request
from celery.exceptions import TaskPredicate

from taskqueues.celery_hooks.patches.tracer import Tracer, tracer_without_signals
from taskqueues.errors import AttemptGone, DatabaseUnavailable, TaskQueuesError
from taskqueues.gateway.attempts import GONE, RemoteAttempt
from taskqueues.gateway.bodies import EndBody, Error
from taskqueues.gateway.context import Context
from taskqueues.gateway.signatures import as_python, check_may_send
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.grants import Grant
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.messages.payload import to_json
from taskqueues.model.messages.results import encode_error
from taskqueues.model.records import Lane, NewJob
from taskqueues.model.text import check_name
from taskqueues.running.run import Run
from taskqueues.running.slot import Slot
from taskqueues.store.lifecycle import leases
from taskqueues.worker.pool.attempt import new_run, run_one, settle
from taskqueues.worker.pool.outcome import ending_of, failed_outside_body, ignored

# A module that never exists. When Celery reads a stored error whose module is not loaded, it
# creates a stand-in class instead of looking for the real one.
_NO_MODULE = "taskqueues.remote_errors"


def end(context: Context, grant: Grant, attempt: RemoteAttempt, body: EndBody) -> None:
    """Commit the attempt's outcome.

    If the attempt has already ended with a matching outcome, do nothing, so that a worker can
    safely repeat the request. If it has ended in any other way, raise `AttemptGone`.
    """
    expected = _outcomes_of(body)
    if body.args is not None or body.kwargs is not None:
        check_may_send(grant, attempt.record.task)
    if attempt.record.outcome is None:
        claim = attempt.claim(context)
        delivery = attempt.delivery._replace(
            lane=Lane(claim.queue, claim.priority), is_matched=True
        )
        execute = partial(_ending_of, context, attempt, body, as_python(body.result))
        with closing((run := new_run(context.servers, claim, Slot())).transaction):
            if settle(context.servers, delivery, [run_one(run, claim, execute)]):
                return
        raise AttemptGone(GONE)
    leases.note_stopped(context.db, attempt.token, [attempt.job_id])
    if attempt.record.outcome not in expected:
        raise AttemptGone(GONE)


def _outcomes_of(body: EndBody) -> set[str]:
    """Check that the body reports exactly one ending, and return the outcomes it can lead to."""
    has_failed = body.error is not None or body.retry_in is not None
    given = ["result" in body.model_fields_set, has_failed, body.outcome is not None]
    if given.count(True) != 1:
        raise TaskQueuesError("give one of result, error and outcome")
    if (body.outcome == "suspended") != (body.waits_for is not None):
        raise TaskQueuesError("waits_for goes with the outcome suspended")
    for name in filter(None, (body.waits_for, *body.failed_waits)):
        check_name(name, "the name of a wait")
    if has_failed:
        return {Outcome.FAILED, Outcome.RETRIED}
    if body.outcome == "ignored":
        return {Outcome.SUCCEEDED, Outcome.CANCELLED}
    return {body.outcome or Outcome.SUCCEEDED}


def _ending_of(
    context: Context, attempt: RemoteAttempt, body: EndBody, value: object, run: Run, claim: Claim
) -> Ending:
    app, name = context.app, claim.task
    args, kwargs, fields = call_of(claim.payload)
    if body.outcome == "ignored":
        return ignored(claim, fields, None)
    if body.outcome:
        reason = None if body.waits_for else body.reason or f"its worker said {body.outcome}"
        return Ending(claim.id, Outcome(body.outcome), reason, waits_for=body.waits_for)
    where = {
        "hostname": attempt.record.worker,
        "delivery_info": {"priority": attempt.record.priority},
    }
    request = Request(fields, args=args, kwargs=kwargs, **where)
    request.tags, task = claim.tags or {}, app.tasks.get(name) or Task
    run.parts.failed_waits = tuple(body.failed_waits)
    run.sent_before_body = run.follow_ups.writes.sends_so_far()
    try:
        if "result" in body.model_fields_set:
            traced = success_tracer(app)(claim.id, [value], {}, fields | where)
            return ending_of(app.backend, run, claim, fields, traced)
        most = task.max_retries if body.max_retries is None else body.max_retries
        if body.retry_in is not None and (most is None or request.retries < most):
            return _retry(context, attempt, claim, body)
        return _fail(app, run, request, *_exception(app, body.error or "it has no retry left"))
    except Exception as error:  # noqa: BLE001 - for example, a next step that cannot be sent
        return failed_outside_body(run, claim, error)


@cache
def success_tracer(app: Celery) -> Tracer:
    """Return Celery's tracer for a stand-in task that just returns its argument.

    Calling it with a remote job's result makes Celery store that result and send the callbacks and
    the chain's next step, exactly as on a worker.
    """
    stand_in: type[Task] = type(
        "Remote", (Task,), {"name": "remote", "run": staticmethod(lambda value: value)}
    )
    task = stand_in()
    task.bind(app)
    return tracer_without_signals(task)


def _fail(app: Celery, run: Run, request: Request, error: BaseException, text: str) -> Ending:
    app.backend.mark_as_failure(request.id, error, text, request)
    run.transaction.prepare()
    result = run.result or encode_error(states.FAILURE, error, text)
    return Ending(request.id, Outcome.FAILED, text, result, traced=True)


def _retry(context: Context, attempt: RemoteAttempt, claim: Claim, body: EndBody) -> Ending:
    envelope, (args, kwargs, after) = json.loads(claim.envelope), json.loads(claim.body)
    envelope["headers"]["retries"] = envelope["headers"].get("retries", 0) + 1
    call = [
        args if body.args is None else body.args,
        kwargs if body.kwargs is None else body.kwargs,
    ]
    most_bytes = max(context.settings.max_payload_bytes, 2 * claim.bytes)
    successor = NewJob(
        claim.id,
        attempt.record.task,
        json.dumps(envelope, separators=(",", ":")),
        to_json([*call, after], "the arguments of the retry", most_bytes),
        *claim.route,
        priority=attempt.record.priority,
        tags=claim.tags,
        weight=claim.weight,
        countdown=body.retry_in,
        expires_at=claim.expires_at,
    )
    error, text = _exception(context.app, body.error or "it asked for a retry")
    result, polls = encode_error(states.RETRY, error, text), body.error is None
    return Ending(claim.id, Outcome.RETRIED, text, result, successor, traced=True, is_polling=polls)


def _exception(app: Celery, given: str | Error) -> tuple[BaseException, str]:
    """Turn a worker's error report into an exception and the error's text.

    `get()` will raise this exception in another process, and the worker is not trusted. So we use
    the class that it names only if that is an ordinary, already loaded exception. Classes that
    affect control flow, such as `SystemExit`, Celery's `Retry` or `DatabaseUnavailable`, are
    replaced by a harmless stand-in.
    """
    if isinstance(given, str):
        given = Error(type="RemoteError", module=_NO_MODULE, args=[given], traceback=given)
    kind = getattr(sys.modules.get(given.module), "__dict__", {}).get(given.type)
    is_harmless = (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and not issubclass(kind, TaskPredicate | DatabaseUnavailable)
    )
    args = as_python(given.args)
    if is_harmless:
        record = {"exc_type": given.type, "exc_module": given.module, "exc_message": args}
        error = app.backend.exception_to_python(record)
    else:
        # Celery registers its stand-in classes in `celery.exceptions`, so the name must not clash
        # with a real class there, such as `Retry`.
        is_free = given.type.isidentifier() and not hasattr(exceptions, given.type)
        made_up = type(
            given.type if is_free else "RemoteError", (Exception,), {"__module__": _NO_MODULE}
        )
        error = made_up(*cast(list[object], args))
    return error, given.traceback or f"{given.type}: {', '.join(map(str, given.args))}"
