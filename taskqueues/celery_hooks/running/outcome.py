"""Reading how a run ended from what Celery's tracer returned."""

import logging

from celery import states
from celery.app.trace import TraceInfo, trace_ok_t

from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.results import encode_error
from taskqueues.model.records import Result
from taskqueues.worker.run import Run

logger = logging.getLogger("taskqueues.celery_hooks.outcome")


def ending_of(run: Run, claim: Claim, traced: trace_ok_t) -> Ending:
    """Return what to record, and leave in the run only what is to commit with it."""
    info = traced.info or TraceInfo(states.SUCCESS)
    state, raised = info.state, info.retval
    if run.cut_short:
        run.session.close()
        return run.cut_short
    if state == states.REJECTED and not raised.requeue:
        return failed_outside_body(run, claim, raised)
    if state == states.REJECTED or (state == states.RETRY and not run.successor):
        run.session.close()
        return Ending(claim.id, Outcome.REQUEUED, f"it raised {raised!r}")

    result, error = run.result, None
    if state == states.IGNORED:  # the task was replaced, or has stored a state of its own choice
        if result is None or result.status not in states.READY_STATES:
            result = Result(states.IGNORED)
    elif result is None or result.status != state:
        result = (
            encode_error(state, raised, traced.retval.traceback) if traced.info else Result(state)
        )
    if state in (states.FAILURE, states.RETRY):
        error = traced.retval.traceback
        _keep_only_errbacks_writes(run, state)

    if state == states.RETRY:
        run.after_commit.clear()
    if run.successor and state != states.FAILURE:
        outcome = Outcome.RETRIED if state == states.RETRY else Outcome.REPLACED
        return Ending(claim.id, outcome, error, result, run.successor, traced=True)
    outcome = Outcome.FAILED if result.status == states.FAILURE else Outcome.SUCCEEDED
    return Ending(claim.id, outcome, error, result, traced=True)


def failed_outside_body(run: Run, claim: Claim, error: BaseException) -> Ending:
    trouble, reason = run.trouble_behind(error), f"{type(error).__name__}: {error}"
    run.session.close()
    return trouble or Ending(claim.id, Outcome.FAILED, reason, encode_error(states.FAILURE, error))


def _keep_only_errbacks_writes(run: Run, state: str) -> None:
    try:
        if state == states.FAILURE and run.undone:
            run.session.prepare()
            return
    except Exception:
        logger.exception("What the failed job's errbacks wrote cannot be committed")
    run.session.close()
