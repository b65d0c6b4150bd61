"""Turning what Celery's tracer returned into the job's `Ending`, which the worker then commits.

The *tracer* is Celery's wrapper around a task. It calls the function and its hooks, and reports a
state such as SUCCESS or RETRY. An ending is `traced` if Celery has dealt with the job's chain and
errbacks, so that the store need not.
"""

import logging
import traceback

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import states
from celery.app import trace
from celery.app.trace import TraceInfo, trace_ok_t
from celery.exceptions import Ignore, Retry
from celery.utils.serialization import UnpickleableExceptionWrapper

from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.messages.results import encode_error
from taskqueues.model.records import HIDDEN, Result
from taskqueues.model.saved import own_name
from taskqueues.running.run import Run, current_run

logger = logging.getLogger(__name__)


class CutShort(Ignore):  # type: ignore[misc]
    """Ends a run for a reason that is not the task's fault, such as a database outage.

    It is an `Ignore`, so that Celery calls no errback.
    """

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending)
        self.ending = ending

    def __repr__(self) -> str:
        return f"Ignore({self.ending.error!r})"


def _say_why_it_left(record: logging.LogRecord) -> bool:
    """Celery logs a `CutShort` as "ignored", which reads as if the job had been dropped."""
    ending = (run := current_run()) and run.left_with
    if ending and isinstance(record.args, dict) and record.args.get("description") == "ignored":
        waits = ", ".join(repr(own_name(name)) for name in ending.waits_for)
        record.args["description"] = f"waits for {waits}" if waits else f"left: {ending.error}"
    return True


def _hide_result(record: logging.LogRecord) -> bool:
    is_hidden = (run := current_run()) and run.hides_result
    if is_hidden and isinstance(record.args, dict) and "return_value" in record.args:
        record.args["return_value"] = HIDDEN
    return True


trace.logger.addFilter(_say_why_it_left)
trace.logger.addFilter(_hide_result)


def ending_of(
    backend: object, run: Run, claim: Claim, request: Decoded, traced: trace_ok_t
) -> Ending:
    """Return the job's ending, and discard from the run whatever must not commit with it."""
    info = traced.info or TraceInfo(states.SUCCESS)
    state, raised = info.state, info.retval
    if isinstance(raised, CutShort):
        run.transaction.close()
        return raised.ending
    if state == states.REJECTED and not raised.requeue:
        return failed_outside_body(run, claim, raised)
    if state == states.RETRY and not run.successor:
        unsent = f"it raised {raised!r}, but no retry was sent; a lock may have dropped it"
        return failed_outside_body(run, claim, TaskQueuesError(unsent))
    if state == states.REJECTED:
        run.transaction.close()
        return Ending(claim.id, Outcome.REQUEUED, f"it raised {raised!r}")

    result, error = run.result, None
    if state == states.IGNORED and not (run.successor or run.is_replaced):
        return ignored(claim, request, result)
    if state == states.IGNORED:
        if result is None or result.status not in states.READY_STATES:
            result = Result(states.IGNORED)
    elif result is None or result.status != state:
        result = (
            encode_error(state, raised, traced.retval.traceback) if traced.info else Result(state)
        )
    if state in (states.FAILURE, states.RETRY):
        error = traced.retval.traceback
        if state == states.FAILURE and _is_substitute(exception_in(traced.retval), raised):
            error = "".join(traceback.format_exception(raised))
        if state == states.RETRY:
            error = _traceback_of_reason(raised) + error
        _keep_only_errbacks_writes(backend, run, state)

    if state == states.RETRY:
        run.after_commit.clear()
    if run.successor and state != states.FAILURE:
        outcome = Outcome.REPLACED if state == states.IGNORED else Outcome.RETRIED
        # A retry without `exc=` means that the task is polling, which is not a failure. That holds
        # inside an `except` block too. `autoretry_for` always passes `exc`.
        polls = state == states.RETRY and raised.exc is None
        return Ending(
            claim.id, outcome, error, result, run.successor, traced=True, is_polling=polls
        )
    outcome = Outcome.FAILED if result.status == states.FAILURE else Outcome.SUCCEEDED
    return Ending(claim.id, outcome, error, result, traced=True, was_replaced=run.is_replaced)


def _traceback_of_reason(retry: Retry) -> str:
    """Celery's traceback lacks that of `exc` if the task calls `retry` after its `except` block."""
    reason = retry.exc
    if retry.__context__ or not (isinstance(reason, BaseException) and reason.__traceback__):
        return ""
    return (
        "".join(traceback.format_exception(reason)) + "\nThe task was retried because of that:\n\n"
    )


def _is_substitute(shown: object, raised: BaseException) -> bool:
    """For an exception that cannot be pickled, Celery's text names a base class or a wrapper."""
    is_base = type(shown) in type(raised).__mro__[1:]
    return is_base or isinstance(shown, UnpickleableExceptionWrapper)


def ignored(claim: Claim, request: Decoded, result: Result | None) -> Ending:
    """Return the ending of a job whose task raised `Ignore`.

    The job keeps any state that the task has stored. Celery sends no next step, so if a chain or a
    chord was waiting for this job, the rest of the workflow is cut off.
    """
    status = result.status if result else states.IGNORED
    cuts_off = bool(request.get("chain") or (request.get("chord") and status != states.SUCCESS))
    if cuts_off and status != states.FAILURE:
        reason = "it raised Ignore, so the rest of its workflow did not run"
        return Ending(claim.id, Outcome.CANCELLED, reason, result, traced=True, cuts_off=True)
    outcome = Outcome.FAILED if status == states.FAILURE else Outcome.SUCCEEDED
    return Ending(claim.id, outcome, None, result or Result(status), traced=True, cuts_off=cuts_off)


def failed_outside_body(run: Run, claim: Claim, error: BaseException) -> Ending:
    """Roll the run back, and return the ending for an error that Celery has not recorded.

    An example is an error in a hook. The job fails, unless the database caused the error.
    """
    trouble, reason = run.ending_if_not_at_fault(error), f"{type(error).__name__}: {error}"
    run.transaction.close()
    return trouble or Ending(claim.id, Outcome.FAILED, reason, encode_error(states.FAILURE, error))


def _keep_only_errbacks_writes(backend: object, run: Run, state: str) -> None:
    """After a failure or a retry, discard the task's writes, but keep those of its errbacks."""
    try:
        # Our backend has rolled the task's own writes back before it called the errbacks.
        if state == states.FAILURE and isinstance(backend, ResultBackend):
            run.transaction.prepare()
            return
    except Exception:
        logger.exception("What the failed job's errbacks wrote cannot be committed")
    run.transaction.close()


def info_about(error: BaseException) -> ExceptionInfo:
    try:
        raise error
    except BaseException:  # noqa: BLE001 - ExceptionInfo reads the exception being handled
        return ExceptionInfo()


def exception_in(info: ExceptionInfo) -> BaseException:
    error: BaseException = info.exception
    return info.exception.exc if isinstance(error, ExceptionWithTraceback) else error
