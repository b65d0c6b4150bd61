"""The asyncio tasks that a job starts. They end with it, unless they serve other jobs too.

A client that jobs share may start a task during one job's call, such as its connection's reader.
asyncio has no notion of who owns a task, but a task must be kept somewhere if it is to last. So a
task is the client's if it was started inside a method of a long-lived object, and is kept in an
attribute there, or if it is kept in a variable of the module that started it.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from celery import Task

from taskqueues.model.attempts import Claim
from taskqueues.running.run import Run, committed_run, current_run
from taskqueues.running.shared_clients import open_clients

logger = logging.getLogger(__name__)

# Seconds that a job's asyncio tasks, or a loop's shared clients, get to end once they are told to.
CLEAN_UP_SECONDS = 5

_AnyTask = asyncio.Task[Any]


class _Origin(NamedTuple):
    parent: _AnyTask | None
    # The `self` of each method that was running as the task was created, and those methods'
    # modules and their callers'.
    objects: list[object]
    modules: list[dict[str, object]]


class Children:
    """The unfinished tasks of one job, for as long as its coroutine runs in `root`."""

    def __init__(self, root: _AnyTask) -> None:
        self._root, self._run = root, current_run()
        self._origins: dict[_AnyTask, _Origin] = {}
        _families[root] = self

    def adopt(self, task: _AnyTask) -> _AnyTask:
        """A loop's task factory calls this."""
        origin, frame = _Origin(asyncio.current_task(), [], []), sys._getframe(1)
        for each in _frames_of_task(frame):
            origin.modules.append(each.f_globals)
            if each.f_code.co_varnames[:1] == ("self",):
                origin.objects.append(each.f_locals.get("self"))
        self._origins[task], _families[task] = origin, self
        task.add_done_callback(self._forget)
        return task

    async def end(self) -> bool:
        """Cancel the job's own tasks, and return whether all have ended.

        This repeats, since a task can start another while it is being cancelled.
        """
        del _families[self._root]
        deadline = time.monotonic() + CLEAN_UP_SECONDS
        while self._origins and (left := deadline - time.monotonic()) > 0:
            for task in [each for each in self._origins if self._is_shared(each)]:
                self._forget(task)
            for task in self._origins:
                task.cancel()
            if self._origins:
                await asyncio.wait(self._origins, timeout=left)
        if self._origins:
            logger.warning("An asyncio task that a job has left behind ignores its cancellation")
        return not self._origins

    @property
    def root(self) -> _AnyTask:
        return self._root

    @property
    def has_any(self) -> bool:
        return bool(self._origins)

    def lineage(self, task: _AnyTask | None) -> list[_AnyTask]:
        """Return the task, the one that has started it, and so on up to the root."""
        found = []
        while task and (origin := self._origins.get(task)):
            found.append(task)
            task = origin.parent
        return [*found, self._root]

    def leaves(self) -> list[_AnyTask]:
        """Return the tasks that the job has started, and that have no unfinished children."""
        parents = {origin.parent for origin in self._origins.values()}
        return [task for task in self._origins if task not in parents]

    def is_on_its_own(self, task: _AnyTask | None) -> bool:
        """Say whether the task is a client's, and the job is not awaiting it."""
        while task and (origin := self._origins.get(task)):
            if _is_kept_for_good(task, origin) and not self._is_awaited_by_this_job(task):
                return True
            task = origin.parent
        return False

    def _forget(self, task: _AnyTask) -> None:
        self._origins.pop(task, None)
        _families.pop(task, None)

    def _is_shared(self, task: _AnyTask | None) -> bool:
        while task and (origin := self._origins.get(task)):
            if _is_kept_for_good(task, origin) or self._is_awaited_by_other_job(task):
                return True
            task = origin.parent
        return False

    def _is_awaited_by_this_job(self, task: _AnyTask) -> bool:
        """A direct `await` counts, and so do `gather`, `wait_for` and the like."""
        return any(
            _families.get(owner) is self
            if asyncio.isfuture(owner := getattr(callback, "__self__", None))
            else getattr(getattr(callback, "func", callback), "__module__", "") == "asyncio.tasks"
            and context.copy().run(current_run) is self._run
            for callback, context in task._callbacks or ()
        )

    def _is_awaited_by_other_job(self, task: _AnyTask) -> bool:
        """An example is a token's refresh, which the first job starts and the others wait for."""
        runs = [context.copy().run(current_run) for _, context in task._callbacks or ()]
        return any(run and run is not self._run and not run.has_ended for run in runs)


# For each asyncio task that belongs to a job.
_families: dict[asyncio.Future[Any], Children] = {}


def children_of_current_job() -> Children | None:
    current = asyncio.current_task() if asyncio._get_running_loop() else None
    return _families.get(current) if current else None


def is_serving_other_jobs() -> bool:
    """Say whether this code runs in a client's task, which only the first job happened to start."""
    children = children_of_current_job()
    return bool(children and children.is_on_its_own(asyncio.current_task()))


def sending_run() -> Run | None:
    """Return the run on whose behalf this code sends a job, and whose tags that job inherits."""
    if (run := current_run()) is None:
        return committed_run.get()
    return None if run.has_ended or is_serving_other_jobs() else run


def sending_claim() -> Claim | None:
    return run.claim if (run := sending_run()) and not run.has_ended else None


def _frames_of_task(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the current task's frames, except asyncio's and ours, innermost first."""
    has_begun = False
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("asyncio.", "taskqueues.")):
            has_begun = True
            yield frame
        elif has_begun and frame.f_code.co_qualname in ("_Body.run", "Handle._run"):
            return
        frame = frame.f_back


def _is_kept_for_good(task: _AnyTask, origin: _Origin) -> bool:
    """Say whether a module's variable keeps it, or a `shared_client` or a module's object does."""
    if any(task is value for module in origin.modules[:1] for value in list(module.values())):
        return True
    objects = [each for each in origin.objects if not isinstance(each, Task)]
    if not any(task is kept for each in objects for kept in _kept_in(each)):
        return False
    lasting = [value for module in origin.modules for value in list(module.values())]
    return not set(map(id, objects)).isdisjoint(map(id, [*lasting, *open_clients()]))


def _kept_in(owner: object) -> Iterator[object]:
    """Yield the values of its attributes, and the members of those that are collections."""
    slots = [name for kind in type(owner).__mro__ for name in vars(kind).get("__slots__", ())]
    values = [*getattr(owner, "__dict__", {}).values(), *(getattr(owner, x, None) for x in slots)]
    for value in values:
        if isinstance(value, list | set | tuple):
            yield from value
        else:
            yield from value.values() if isinstance(value, Mapping) else [value]
