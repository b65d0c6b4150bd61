"""Claiming before Celery runs a task, and settling after it has sent the follow-ups.

Celery's tracer runs the body, sends the chain's next step, stores the result and calls the hooks.
Wrapping all of it means that a duplicate triggers none of them, and that nothing is left to do
between the commit and a crash.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.app.trace import TraceInfo, trace_ok_t
from celery.exceptions import Ignore
from sqlalchemy.exc import SQLAlchemyError

from taskqueues._text import first_line
from taskqueues.celery_hooks.outcome import outcome_of
from taskqueues.db.engine import outlasting_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.messages.envelope import stored_request
from taskqueues.messages.payload import GARBLED
from taskqueues.parts import outbox_of
from taskqueues.producer.collect import gathering
from taskqueues.store.claim import HEADER, Claim, Delivery, claim
from taskqueues.store.conclude import end_delivered, lose
from taskqueues.store.records import JobState
from taskqueues.worker.run import Run, running
from taskqueues.worker.settle import Outcome, is_bare, settle, settle_bare

logger = logging.getLogger(__name__)

# A batch's finished jobs are settled together, but none waits for that past the next one's end
# and this many seconds.
_SETTLE_SECONDS = 0.25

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
            return _Attempt(task, trace, delivery).make(args, kwargs, request, parent_pid)

        task._claiming_tracer = trace and claiming


class _Attempt:
    """One message's jobs, from their claim to their end."""

    def __init__(self, task: Any, trace: _Trace, delivery: Delivery) -> None:
        self._task = task
        self._trace = trace
        self._delivery = delivery
        self._outbox = outbox_of(task.app)
        self._unsettled: dict[str, Outcome] = {}

    def make(self, args: Any, kwargs: Any, request: dict[str, Any], parent_pid: int) -> Any:
        claims = outlasting_outage(lambda: claim(self._outbox, self._delivery))
        if not claims:
            logger.info("Job %r is not this worker's to run; dropping the message", request["id"])
            return _ignored()
        try:
            if self._delivery.is_batch:
                return self._run_batch(claims, request)
            return self._run(claims[0], args, kwargs, request) or _ignored()
        except BaseException as error:
            # Otherwise a pool process is on its way out, and its parent knows better why.
            if os.getpid() == parent_pid:
                with suppress(TaskQueuesError):  # then the lease lapses
                    lose(self._outbox, self._delivery, f"it raised {error!r}", only_if_claimed=True)
            raise

    def _run_batch(self, claims: list[Claim], message: dict[str, Any]) -> Any:
        shared = {name: message.get(name) for name in ("hostname", "delivery_info", "is_eager")}
        began = settled_at = time.monotonic()
        for job in claims:
            try:
                args, kwargs, request = stored_request(
                    job.id, self._task.name, job.envelope, job.body
                )
            except GARBLED as error:
                self._fail(job, f"its stored message is garbled ({first_line(error)})")
                continue
            self._run(job, args, kwargs, request | shared)
            if time.monotonic() - settled_at > _SETTLE_SECONDS:
                self._settle_finished()
                settled_at = time.monotonic()
        self._settle_finished()
        return trace_ok_t(None, None, time.monotonic() - began, f"{len(claims)} jobs")

    def _settle_finished(self) -> None:
        outcomes, self._unsettled = self._unsettled, {}
        settled = settle_bare(self._outbox, self._delivery.token, outcomes) if outcomes else set()
        for job_id in outcomes.keys() - settled:
            _warn_fenced(job_id)

    def _run(self, job: Claim, args: Any, kwargs: Any, request: dict[str, Any]) -> Any:
        """Return Celery's account of the run, or None if that does not stand."""
        request["expires"] = job.expires_at and job.expires_at.isoformat()
        with running(self._outbox, self._task, job) as run:
            try:
                with gathering(run.follow_ups):
                    traced = self._trace(job.id, args, kwargs, request)
            except Exception as error:  # from a hook or an errback; running it again would not help
                logger.exception("Job %r failed outside its task's body", job.id)
                run.session.close()
                self._fail(job, error)
                return None
            return traced if self._conclude(run, job, traced) else None

    def _conclude(self, run: Run, job: Claim, traced: Any) -> bool:
        info = traced.info
        state = info.state if info else states.SUCCESS
        if state == states.REJECTED and not info.retval.requeue:
            run.session.close()
            self._fail(job, info.retval)
            return True

        reason = run.spoiled_by
        if state == states.REJECTED or (state == states.RETRY and not run.successor):
            reason = f"it raised {info.retval!r}"
        if reason is None:
            try:
                return self._settle(run, job, outcome_of(run, state, traced))
            except (TaskQueuesError, SQLAlchemyError) as error:
                reason = f"its commit failed ({first_line(error)})"
        run.session.close()
        only = self._delivery._replace(ids=[job.id])
        outlasting_outage(lambda: lose(self._outbox, only, reason, only_if_claimed=True))
        return False

    def _settle(self, run: Run, job: Claim, outcome: Outcome) -> bool:
        if self._delivery.is_batch and is_bare(run):
            self._unsettled[job.id] = outcome
        elif not settle(self._outbox, run, outcome):
            _warn_fenced(job.id)
            return False
        return True

    def _fail(self, job: Claim, reason: str | BaseException) -> None:
        only = self._delivery._replace(ids=[job.id])
        outlasting_outage(
            lambda: end_delivered(self._outbox, only, JobState.FAILED, reason, only_if_claimed=True)
        )


def _warn_fenced(job_id: str) -> None:
    logger.warning("Job %r is no longer this worker's; nothing was committed", job_id)


def _ignored() -> Any:
    """Return what makes Celery acknowledge the message and report nothing."""
    try:
        raise Ignore
    except Ignore as ignore:
        return trace_ok_t(ExceptionInfo(internal=True), TraceInfo(states.IGNORED, ignore), 0, None)
