"""A pack in the worker's main process: whether to take one, and what to do when it is cut."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from celery import Task, signals
from celery.exceptions import InvalidTaskError
from celery.worker.request import Request

from taskqueues.model.attempts import Ending
from taskqueues.model.batching import MOST_JOBS, size_after
from taskqueues.model.messages.envelope import call_of
from taskqueues.model.messages.payload import GARBLED
from taskqueues.worker import events
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Assignment
from taskqueues.worker.pool.turn import Report


def largest_pack(main: MainProcess, task: Task, queue: str) -> int:
    """Return 1 wherever a pack would show. A task's own `batch_size` overrules the lesser signs."""
    own_most_lost = getattr(task, "max_lost_deliveries", None)
    if main.is_remote or main.worker.consumer.task_buckets.get(task.name) or own_most_lost == 1:
        return 1
    if size := getattr(task, "batch_size", None):
        return int(size)
    would_show = (
        main.resources.wants_resources(queue)
        or main.worker.max_tasks_per_child
        or task.Request.is_customised
        or signals.task_received.receivers
        or (own_most_lost or main.servers.settings.max_lost_deliveries) == 1
        # A greenlet that does not yield would keep the supervisor from cutting its pack.
        or main.worker.pool_cls.is_green
    )
    return 1 if would_show else MOST_JOBS


def limit_time(main: MainProcess, assignment: Assignment, request: Request) -> None:
    (hard, soft), task = request.time_limits, request.task
    if main.can_stop_runs:
        assignment.time_limit = hard or task.time_limit or main.worker.time_limit
    if main.has_processes:
        assignment.soft_time_limit = soft or task.soft_time_limit or main.worker.soft_time_limit


class _Alone(Request):  # type: ignore[misc]
    # The job's row has its outcome, so Celery must not store one.
    store_errors = False


class Cut:
    """The winding up of a pack in which one job has run on, been stopped or died.

    A background thread settles the jobs before it, and gives back those after it. It then makes the
    request that this job would have had in a message of its own, for its hooks and its limits.
    """

    def __init__(self, main: MainProcess, pack: Request, assignment: Assignment) -> None:
        self._main, self._pack, self._assignment = main, pack, assignment
        self._lock = threading.Lock()
        self._on_alone: Callable[[Request], None] | None = None
        self.alone: Request | None = None
        # The jobs whose events it sends itself.
        self.told: set[str] = set()

    def begin(self, index: int) -> None:
        delivery, background_calls = self._assignment.delivery, self._main.background_calls
        finished: list[tuple[Ending, Report | None]] = list(self._assignment.slot.in_tray())
        self.told = {ending.id for ending, _ in finished}
        if rest := delivery.ids[index + 1 :]:
            # A run can be stopped, or die, before its claim.
            is_over = self._assignment.cause is not None
            give_back = partial(self._main.direct_servers.give_back, unclaimed_too=is_over)
            background_calls.add(partial(give_back, delivery, rest, size_after(index)))
        if finished:
            background_calls.add(partial(self._settle, finished))
        if delivery.ids[index] not in self.told:
            background_calls.add(partial(self._mark_running_alone, delivery.ids[index]))

    def with_the_job(self, then: Callable[[Request], None]) -> None:
        """Call `then` with the remaining job's request, now or once it has been made."""
        with self._lock:
            alone, self._on_alone = self.alone, then
        if alone:
            then(alone)

    def _settle(self, finished: list[tuple[Ending, Report | None]]) -> None:
        """The pool process settles them too, if it lives. A repeated settle changes nothing."""
        ours = self._main.servers.settle(self._assignment.delivery, [each for each, _ in finished])
        for ending, report in finished:
            if report and ending.id in ours:
                events.send_all(self._pack.eventer, self._pack.task, report)

    def _mark_running_alone(self, job_id: str) -> None:
        pack = self._pack
        if not (
            payload := self._main.direct_servers.mark_running_alone(
                self._assignment.delivery, job_id
            )
        ):
            return
        with suppress(InvalidTaskError, *GARBLED):  # the pool process fails such a job
            args, kwargs, headers = call_of(payload)
            for name in ("errbacks", "chain", "chord"):  # as for any job, the store sees to these
                headers.pop(name, None)
            alone = _Alone(
                pack.message,
                headers=headers,
                body=(args, kwargs, {}),
                decoded=True,
                app=pack.app,
                hostname=pack.hostname,
                eventer=pack.eventer,
                task=pack.task,
            )
            alone.time_start, alone.worker_pid = pack.time_start, pack.worker_pid
            limit_time(self._main, self._assignment, alone)
            if events.are_wanted(pack.eventer, pack.task):
                events.send_start(pack.eventer, pack.task, job_id, headers)
            with self._lock:
                self.alone, then = alone, self._on_alone
            if then:
                then(alone)
