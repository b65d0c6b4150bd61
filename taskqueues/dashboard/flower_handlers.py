"""Makes Flower's own pages, buttons and API agree with the job states in PostgreSQL.

The classes here are mixed into Flower's handlers, so they depend on its internals.
`tests/ops/test_flowers_own.py` tests the behaviour that each one provides.
"""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import states
from celery.events.state import Task
from celery.platforms import signals
from celery.result import AsyncResult
from flower import urls
from flower.api import BaseApiHandler, control, tasks
from flower.views import BaseHandler, monitor
from flower.views.tasks import TasksDataTable, TaskView
from kombu.exceptions import KombuError
from tornado import web
from tornado.routing import URLSpec

from taskqueues.errors import BrokerUnavailable, DatabaseUnavailable, TaskQueuesError
from taskqueues.model.records import HIDDEN, JobState
from taskqueues.model.text import check_name, first_line, show
from taskqueues.ops.job import hides_result
from taskqueues.store.queries import report

logger = logging.getLogger(__name__)

# For each job state, the Celery states that are consistent with it. If Flower shows any other
# state, we replace it with the first one listed.
_WAITING = (states.RETRY, states.RECEIVED, states.PENDING)
_AGREEING: dict[str, tuple[str, ...]] = {
    JobState.PENDING: _WAITING,
    JobState.QUEUED: _WAITING,
    JobState.RUNNING: (states.STARTED,),
    JobState.SUCCEEDED: (states.SUCCESS,),
    JobState.FAILED: (states.FAILURE,),
    JobState.NO_RESOURCE: (states.FAILURE,),
    JobState.EXPIRED: (states.REVOKED,),
    JobState.CANCELLED: (states.REVOKED,),
}
_ANSWER_SECONDS = 5
# What Celery raises for arguments and options of the wrong kind.
_BAD_INPUT = (TypeError, ValueError, LookupError, AttributeError, OverflowError, KombuError)

# A separate pool, so that queries to a frozen PostgreSQL cannot use up Flower's threads.
_readers = ThreadPoolExecutor(2, "taskqueues-states")


async def _job_states(handler: BaseHandler, ids: list[str]) -> dict[str, str]:
    reading = _readers.submit(report.states, handler.capp._parts.db, ids)
    try:
        return await asyncio.wait_for(asyncio.wrap_future(reading), _ANSWER_SECONDS)
    except TimeoutError:
        raise DatabaseUnavailable(
            f"PostgreSQL has not answered in {_ANSWER_SECONDS} seconds"
        ) from None


def _has_succeeded(task: Task) -> bool:
    """Return True if Flower's SUCCESS can be trusted without asking PostgreSQL.

    A worker sends that event only after the commit, so it stays true unless a new job has been
    received under the same id since.
    """
    return task.state == states.SUCCESS and (task.succeeded or 0) > (task.received or 0)


class _CorrectsStates(BaseHandler):  # type: ignore[misc]
    """Corrects Flower's task states from PostgreSQL before it shows them.

    Flower learns states only from workers' events. A job can end or be retried without any event,
    for example when an operator cancels a job that is still pending.
    """

    @web.authenticated
    async def get(self, *one_id: str) -> None:
        flower_state = self.application.events.state
        known = flower_state.tasks.data  # `tasks` is an LRU cache, and reading it would reorder it
        # Flower filters and sorts a list by state before it pages it, so we must correct every task
        # and not only those on the visible page.
        ids = one_id or [each for each, task in known.items() if not _has_succeeded(task)]
        shown = {each: known[each].state for each in ids if each in known and each.isprintable()}
        try:
            rows = await _job_states(self, list(shown)) if shown else {}
        except TaskQueuesError as error:
            logger.warning("Flower shows its tasks' states as it last knew them: %s", error)
            rows = {}
        for job_id, state in rows.items():
            task = known.get(job_id)
            # Skip a task whose state changed during our query, since that event may be newer than
            # the row that we read.
            if task and task.state == shown[job_id] and task.state not in _AGREEING[state]:
                task.state = _AGREEING[state][0]
                flower_state.search_engine.upsert(task)
        super().get(*one_id)


class _ReportsErrors(BaseApiHandler):  # type: ignore[misc]
    """Gives API errors a status and a message. Flower would answer them with an empty 500."""

    def write_error(self, status_code: int, **details: Any) -> None:
        if status_code == 401 and self.application.options.basic_auth:
            # A browser that logged in at /task/ID only sends its credentials to /api after this
            # challenge.
            self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        error = details["exc_info"][1] if status_code == 500 else None
        cause = error.__cause__ if isinstance(error, web.HTTPError) else error
        if isinstance(cause, DatabaseUnavailable | BrokerUnavailable):
            self.set_status(503)
        elif isinstance(cause, (TaskQueuesError, *_BAD_INPUT)):
            self.set_status(400)
        else:
            super().write_error(status_code, **details)
            return
        self.set_header("Content-Type", "text/plain; charset=UTF-8")
        self.finish(first_line(cause))

    def error_reason(self, workername: str, response: object) -> object:
        if not response:
            return "the worker did not answer"
        return super().error_reason(workername, response)


class _ActsOnJob(BaseApiHandler):  # type: ignore[misc]
    async def state_of(self, job_id: str) -> str | None:
        """Return the job's state, or None if no job has this id.

        The id may still be valid: it could be a plain Celery task, or a step that has no job yet.
        """
        if self.application.options.read_only:
            raise web.HTTPError(403, "Read only mode is enabled")
        return (await _job_states(self, [check_name(job_id, "the task id")])).get(job_id)


class _Revokes(_ActsOnJob):
    @web.authenticated
    async def post(self, job_id: str) -> None:
        state = await self.state_of(job_id)
        signal = self.get_argument("signal", "SIGTERM")
        try:
            signals.signum(signal)
        except (TypeError, AttributeError):
            raise TaskQueuesError(
                f"signal is {show(signal)}; give a name such as SIGKILL"
            ) from None
        self.get_argument("terminate", False, type=bool)  # validate it before we cancel anything
        # Cancel the job as well. With only Celery's `revoke`, a running job could still commit
        # after Flower had answered "Revoked".
        if state not in (None, JobState.CANCELLED) and not await self.run_blocking(
            "task.revoke", job_id, self.capp.jobs.cancel, job_id
        ):
            raise web.HTTPError(409, "The job has already ended")
        await super().post(job_id)


class _Aborts(_ActsOnJob):
    @web.authenticated
    async def post(self, job_id: str) -> None:
        # An abort is stored as the task's progress, which only a running job has.
        if (state := await self.state_of(job_id)) not in (None, JobState.RUNNING):
            raise web.HTTPError(409, f"Only a running job can be aborted; its state is {state}")
        await super().post(job_id)


class _Resizes(BaseApiHandler):  # type: ignore[misc]
    @web.authenticated
    async def post(self, workername: str) -> None:
        # Celery removes a process even when asked to shrink by zero or a negative number.
        if self.get_argument("n", 1, type=int) < 1:
            raise TaskQueuesError("n must be 1 or more")
        await super().post(workername)


class _ReportsRedisErrors(BaseApiHandler):  # type: ignore[misc]
    async def get(self) -> None:
        try:
            await super().get()
        except web.HTTPError:
            raise
        except Exception as error:  # raised by Flower's own Redis client
            raise BrokerUnavailable(f"Redis cannot be read: {first_line(error)}") from error


class _HidesResults(BaseApiHandler):  # type: ignore[misc]
    """Leaves out a result that the job's page hides. Flower calls this in one of its threads."""

    def update_response_result(self, response: dict[str, object], result: AsyncResult) -> None:
        super().update_response_result(response, result)
        db = self.capp._parts.db
        job = report.detail(db, result.id)
        if job and result.state not in states.EXCEPTION_STATES and hides_result(db, job):
            response["result"] = HIDDEN


class _NeedsLogin(BaseHandler):  # type: ignore[misc]
    @web.authenticated
    async def get(self) -> None:
        await super().get()


_MIXINS: dict[type, type] = {
    monitor.Metrics: _NeedsLogin,
    tasks.TaskApply: _HidesResults,
    tasks.TaskResult: _HidesResults,
    TaskView: _CorrectsStates,
    TasksDataTable: _CorrectsStates,
    tasks.ListTasks: _CorrectsStates,
    tasks.TaskInfo: _CorrectsStates,
    tasks.GetQueueLengths: _ReportsRedisErrors,
    tasks.TaskAbort: _Aborts,
    control.TaskRevoke: _Revokes,
    control.WorkerPoolGrow: _Resizes,
    control.WorkerPoolShrink: _Resizes,
}


def extended_routes() -> list[URLSpec]:
    """Return Flower's routes with our mixins added to their handlers.

    Tornado tries routes from `add_handlers` first, so these override Flower's own.
    """
    routes = []
    for route in urls.handlers:
        spec = route if isinstance(route, URLSpec) else URLSpec(*route)
        theirs = spec.handler_class
        ours = [_MIXINS[theirs]] if theirs in _MIXINS else []
        if issubclass(theirs, BaseApiHandler):
            ours.append(_ReportsErrors)
        if ours:
            routes.append(URLSpec(spec.regex.pattern, type(theirs.__name__, (*ours, theirs), {})))
    return routes
