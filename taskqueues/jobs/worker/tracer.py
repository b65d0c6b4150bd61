"""Claiming before Celery runs a task, and settling after it has sent the follow-ups.

Celery's tracer runs the body, sends the chain's next step, stores the result and calls the hooks.
Wrapping all of it means that a duplicate triggers none of them, and that nothing is left to do
between the commit and a crash.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.app.trace import TraceInfo, trace_ok_t
from celery.exceptions import Ignore
from sqlalchemy.exc import SQLAlchemyError

from taskqueues._text import first_line, storable
from taskqueues.db.engine import outlasting_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.batch import gathering
from taskqueues.jobs.claim import HEADER, Delivery, claim
from taskqueues.jobs.outbox import Outbox, outbox_of
from taskqueues.jobs.release import end_delivered, lose
from taskqueues.jobs.results import Stored, encode_error
from taskqueues.jobs.run import Run, running
from taskqueues.jobs.settle import Outcome, settle
from taskqueues.jobs.state import JobState

logger = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 20_000

_Trace = Callable[[str, Any, Any, dict[str, Any]], Any]


class ClaimingTracer:
    """Stands at `Task.__trace__`, and wraps each tracer that Celery builds and puts there."""

    def __get__(self, task: Any, _kind: object = None) -> _Trace | None:
        return getattr(task, "_claiming_tracer", None)

    def __set__(self, task: Any, trace: _Trace | None) -> None:
        def claiming(job_id: str, args: Any, kwargs: Any, request: dict[str, Any]) -> Any:
            assert trace
            if not request or HEADER not in request:
                return trace(job_id, args, kwargs, request)
            # A retry copies unknown headers, so ours is taken out of the request.
            request = dict(request)
            delivery, parent_pid = request.pop(HEADER)
            return _deliver(
                task, delivery, request, parent_pid, lambda: trace(job_id, args, kwargs, request)
            )

        task._claiming_tracer = trace and claiming


def _deliver(
    task: Any,
    delivery: Delivery,
    request: dict[str, Any],
    parent_pid: int,
    trace: Callable[[], Any],
) -> Any:
    outbox = outbox_of(task.app)
    claimed = outlasting_outage(lambda: claim(outbox, delivery))
    if claimed is None:
        logger.info("Job %r is not this worker's to run; dropping the message", delivery.id)
        return _ignored()
    request["expires"] = claimed.expires_at and claimed.expires_at.isoformat()

    with running(outbox, task, claimed) as run:
        try:
            with gathering(run.follow_ups):
                traced = trace()
        except Exception as error:  # from a hook or an errback; running it again would not help
            logger.exception("Job %r failed outside its task's body", delivery.id)
            _fail(outbox, run, delivery, error)
            return _ignored()
        except BaseException as error:
            # A pool process is on its way out, and its parent knows better why.
            if os.getpid() == parent_pid:
                run.session.close()
                with suppress(TaskQueuesError):  # then the lease lapses
                    lose(outbox, delivery, f"it raised {error!r}", only_if_claimed=True)
            raise
        return traced if _conclude(outbox, run, delivery, traced) else _ignored()


def _conclude(outbox: Outbox, run: Run, delivery: Delivery, traced: Any) -> bool:
    """Write down how the run ended. Return whether Celery's account of it stands."""
    info = traced.info
    state = info.state if info else states.SUCCESS
    if state == states.REJECTED and not info.retval.requeue:
        _fail(outbox, run, delivery, info.retval)
        return True

    reason = run.spoiled_by
    if state == states.REJECTED or (state == states.RETRY and not run.successor):
        reason = f"it raised {info.retval!r}"
    if reason is None:
        try:
            if settle(outbox, run, _outcome(run, state, traced)):
                return True
        except (TaskQueuesError, SQLAlchemyError) as error:
            reason = f"its commit failed ({first_line(error)})"
        else:
            logger.warning("Job %r is no longer this worker's; nothing was committed", delivery.id)
            return False
    run.session.close()
    outlasting_outage(lambda: lose(outbox, delivery, reason, only_if_claimed=True))
    return False


def _fail(outbox: Outbox, run: Run, delivery: Delivery, error: BaseException) -> None:
    run.session.close()
    outlasting_outage(
        lambda: end_delivered(outbox, delivery, JobState.FAILED, error, only_if_claimed=True)
    )


def _outcome(run: Run, state: str, traced: Any) -> Outcome:
    stored = run.stored
    if state == states.IGNORED:  # the task was replaced, or has stored a state of its own choice
        if stored is None or stored.status not in states.READY_STATES:
            stored = Stored(states.IGNORED)
        failed = stored.status == states.FAILURE
        return Outcome(JobState.FAILED if failed else JobState.SUCCEEDED, stored)

    if stored is not None and stored.status != state:
        stored = None
    if state == states.SUCCESS:
        return Outcome(JobState.SUCCEEDED, stored or Stored(state))

    traceback = traced.retval.traceback
    if state == states.FAILURE:
        run.successor = None
    try:
        if state == states.FAILURE and run.undone:
            run.session.prepare()
        else:
            run.session.close()
    except SQLAlchemyError:
        logger.exception("What the failed job's errbacks wrote cannot be committed")
        run.session.close()
    stored = stored or encode_error(state, traced.info.retval, traceback)
    return Outcome(JobState.FAILED, stored, storable(_shortened(traceback)))


def _shortened(traceback: str) -> str:
    if len(traceback) <= _MAX_ERROR_LENGTH:
        return traceback
    half = _MAX_ERROR_LENGTH // 2
    return f"{traceback[:half]}\n[…]\n{traceback[-half:]}"


def _ignored() -> Any:
    """Return what makes Celery acknowledge the message and report nothing."""
    try:
        raise Ignore
    except Ignore as ignore:
        return trace_ok_t(ExceptionInfo(internal=True), TraceInfo(states.IGNORED, ignore), 0, None)
