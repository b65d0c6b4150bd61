"""Running one job through Celery's *tracer*.

The tracer calls the task's function and its hooks, sends the chain's next step and stores the
result. The claim comes before all of that, so a duplicate ticket triggers none of it. The settle
comes after all of it, so a crash cannot fall between the commit and the next step.
"""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from celery import Celery, Task
from celery.app import trace
from celery.app.task import Context
from celery.app.trace import trace_ok_t
from celery.worker import strategy

from taskqueues.celery_hooks.patches.tracer import Tracer
from taskqueues.errors import GARBLED
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.envelope import Call, call_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import HIDDEN
from taskqueues.model.text import first_line
from taskqueues.running.run import Run
from taskqueues.worker import events
from taskqueues.worker.logs.jobs import Capture, keeps_log
from taskqueues.worker.pool.outcome import ending_of, failed_outside_body

logger = logging.getLogger(__name__)


class Executor:
    def __init__(
        self,
        app: Celery,
        hostname: str,
        request: Decoded | None,
        tracer_of: Callable[[Task], Tracer],
        capture: Capture,
        *,
        sends_events: bool,
    ) -> None:
        """`request` has the fields of the job's `Request`, if the main process has made one."""
        self._tasks = app.tasks
        self._hostname = hostname
        self._request = request
        self._tracer_of = tracer_of
        self._capture = capture
        self.sends_events = sends_events
        self._logs_arrival = request is None and strategy.logger.isEnabledFor(logging.INFO)
        # By job id: the events to send once the job has committed.
        self.events: dict[str, list[Decoded]] = {}
        # What the tracer returned for the latest job, unless that was cut short.
        self.traced: trace_ok_t | None = None

    def __call__(self, run: Run, claim: Claim) -> Ending:
        """Run the job, and return its ending. Discard from `run` what must not commit with that."""
        task, began = self._tasks[claim.task], time.time()
        try:
            args, kwargs, request = self.call_for(claim)
        except GARBLED as error:
            reason = f"its stored message is garbled ({first_line(error)})"
            return Ending(claim.id, Outcome.FAILED, reason)
        if self._logs_arrival:
            _log_arrival(claim, request)
        # The tracer empties `chain`, so read that first.
        run.hides_result = claim.hides_result(has_chain=bool(request.get("chain")))
        # A batch has one log, which is being kept already.
        with nullcontext() if run.element else self.log_of(claim):
            try:
                traced = self._tracer_of(task)(claim.id, args, kwargs, request)
            except Exception as error:  # from a hook or an errback; another attempt would not help
                logger.exception("Job %r failed outside its task's body", claim.id)
                return failed_outside_body(run, claim, error)
        if run.hides_result and not traced.info:
            traced = traced._replace(retstr=HIDDEN)
        ending = ending_of(task.backend, run, claim, request, traced)
        if ending.traced or ending.outcome == Outcome.FAILED:
            self.traced = traced
            if self.sends_events and task.send_events:
                is_announced = run.slot.is_cut and not run.element
                start = [] if is_announced else events.of_start(claim, request, began)
                self.events[claim.id] = [*start, events.of_end(claim, traced)]
        return ending

    def log_of(self, claim: Claim) -> AbstractContextManager[None]:
        """Keep what is printed in the block as the job's log, if its task asks for that."""
        return self._capture(claim) if keeps_log(self._tasks[claim.task]) else nullcontext()

    def call_for(self, claim: Claim) -> Call:
        call = call_of(claim.payload)
        request = call.request
        request["hostname"] = self._hostname
        request["delivery_info"] = {
            "exchange": "",
            "routing_key": claim.queue,
            "priority": claim.priority,
            "redelivered": claim.redelivered,
        }
        if self._request:  # the user's `Request` class or receiver may have changed it
            request |= self._request | {"delivery_info": request["delivery_info"]}
        request["expires"] = claim.expires_at and claim.expires_at.isoformat()
        if "tags" in request or "devices" in request:
            # Celery makes an attribute of each header, and these two would hide the job's own.
            request["headers"] = Context(request).headers
            request.pop("tags", None)
            request.pop("devices", None)
        return call


def _log_arrival(claim: Claim, request: Decoded) -> None:
    """Log the line that Celery's main process logs for a message."""
    about = {
        "id": claim.id,
        "name": request.get("shadow") or claim.task,
        "args": request.get("argsrepr"),
        "kwargs": request.get("kwargsrepr"),
        "eta": None,
    }
    strategy.logger.info(trace.LOG_RECEIVED, about, extra={"data": about})
