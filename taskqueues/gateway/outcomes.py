"""Ends a remote attempt.

We run an ordinary local attempt on the claim that the worker already holds, with the task function
replaced by the reported outcome. So chains, chords and callbacks work as they do on a local worker.
The task's hooks and Celery's signals are not called here: that is up to the worker that ran the
function.
"""

import json
import math
from contextlib import closing
from functools import cache

from celery import Celery, Task, states
from celery.app.task import Context as Request

from taskqueues.celery_hooks.patches.tracer import Tracer, tracer_without_signals
from taskqueues.errors import AttemptGone, TaskQueuesError
from taskqueues.gateway.attempts import GONE, RemoteAttempt
from taskqueues.gateway.bodies import EndBody
from taskqueues.gateway.context import Context, log_change
from taskqueues.gateway.quotas import MAX_ATTEMPTS
from taskqueues.gateway.remote_errors import exception_of
from taskqueues.gateway.rights import check_new_arguments
from taskqueues.gateway.signatures import as_python
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.grants import Grant
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.messages.payload import to_json
from taskqueues.model.messages.results import encode_error
from taskqueues.model.records import Lane, NewJob
from taskqueues.model.saved import check_saved_name
from taskqueues.running.run import Run
from taskqueues.running.slot import Slot
from taskqueues.store.lifecycle import leases
from taskqueues.store.lifecycle.costs import FINAL
from taskqueues.worker.pool.attempt import new_run, run_one, settle
from taskqueues.worker.pool.outcome import ending_of, failed_outside_body, ignored

_MOST_RETRIES_OF_UNKNOWN_TASK = 100


def end(context: Context, grant: Grant, attempt: RemoteAttempt, body: EndBody) -> None:
    """Commit the attempt's outcome.

    If the attempt has already ended with a matching outcome, do nothing, so that a worker can
    safely repeat the request. If it has ended in any other way, raise `AttemptGone`.
    """
    expected = _outcomes_of(body)
    if body.retry_in is not None:
        body = body.model_copy(update={"retry_in": min(body.retry_in, grant.max_park)})
    if attempt.record.outcome is None:
        claim = attempt.claim(context)
        if body.args is not None or body.kwargs is not None:
            check_new_arguments(grant, claim)
        delivery = attempt.delivery._replace(
            lane=Lane(claim.queue, claim.priority), is_matched=True
        )
        value = as_python(body.result)

        def execute(run: Run, claim: Claim) -> Ending:
            ending = _ending_of(context, attempt, body, value, run, claim)
            if ending.outcome not in FINAL and claim.number >= MAX_ATTEMPTS:
                return Ending(claim.id, Outcome.FAILED, f"it has had {MAX_ATTEMPTS:,} attempts")
            return ending._replace(
                failed_waits=tuple(body.failed_waits),
                failed_steps=tuple(body.failed_steps),
                longest_wait=grant.max_park,
            )

        with closing((run := new_run(context.servers, claim, Slot())).transaction):
            if settle(context.servers, delivery, [finished := run_one(run, claim, execute)]):
                log_change(grant, f"ended an attempt at {claim.id} as {finished.ending.outcome}")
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
    if (body.outcome == "suspended") != bool(body.waits_for):
        raise TaskQueuesError("waits_for goes with the outcome suspended")
    for name in (*_waits_in(body), *body.failed_waits, *body.failed_steps):
        check_saved_name(name)
    if has_failed:
        return {Outcome.FAILED, Outcome.RETRIED}
    if body.outcome == "ignored":
        return {Outcome.SUCCEEDED, Outcome.CANCELLED}
    return {body.outcome or Outcome.SUCCEEDED}


def _reason_in(body: EndBody) -> str:
    """An operator's cancel is told by its reason, so a worker's must never be the same."""
    reason = body.reason or body.outcome
    return f"its worker said {reason}" if reason in (body.outcome, "revoked") else str(reason)


def _waits_in(body: EndBody) -> tuple[str, ...]:
    return (body.waits_for,) if isinstance(body.waits_for, str) else tuple(body.waits_for or ())


def _ending_of(
    context: Context, attempt: RemoteAttempt, body: EndBody, value: object, run: Run, claim: Claim
) -> Ending:
    app, name = context.app, claim.task
    args, kwargs, fields = call_of(claim.payload)
    if body.outcome == "ignored":
        return ignored(claim, fields, None)
    if body.outcome:
        reason = None if body.waits_for else _reason_in(body)
        return Ending(claim.id, Outcome(body.outcome), reason, waits_for=_waits_in(body))
    where = {
        "hostname": attempt.record.worker,
        "delivery_info": {"priority": attempt.record.priority},
    }
    request = Request(fields, args=args, kwargs=kwargs, **where)
    request.tags = claim.tags or {}
    run.sent_before_body = run.follow_ups.writes.sends_so_far()
    try:
        if "result" in body.model_fields_set:
            traced = success_tracer(app)(claim.id, [value], {}, fields | where)
            return ending_of(app.backend, run, claim, fields, traced)
        if body.retry_in is not None and request.retries < _most_retries(app, name, body):
            return _retry(context, attempt, claim, body)
        return _fail(app, run, request, *exception_of(body.error or "it has no retry left"))
    except Exception as error:  # noqa: BLE001 - for example, a next step that cannot be sent
        return failed_outside_body(run, claim, error)


def _most_retries(app: Celery, name: str, body: EndBody) -> float:
    """A worker can lower the task's `max_retries`, but not raise it."""
    if task := app.tasks.get(name):
        both = (task.max_retries, (getattr(task, "retry_kwargs", None) or {}).get("max_retries", 0))
        own = None if None in both else max(both)
    else:
        own = Task.max_retries if body.max_retries is None else _MOST_RETRIES_OF_UNKNOWN_TASK
    return min((x for x in (own, body.max_retries) if x is not None), default=math.inf)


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
    error, text = exception_of(body.error or "it asked for a retry")
    result, polls = encode_error(states.RETRY, error, text), body.error is None
    return Ending(claim.id, Outcome.RETRIED, text, result, successor, traced=True, is_polling=polls)
