"""The app's `AsyncResult` and `GroupResult` classes.

Both refuse to wait for a job that the waiting thread has not committed yet. A group's result also
reads all of its members with one statement, where Celery's would use one for each.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult, GroupResult

from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.celery_hooks.results.chords import leaves_of
from taskqueues.db import framework
from taskqueues.errors import TaskQueuesError, stored_under


@stored_under("taskqueues.celery_hooks.results.uncommitted")
class NotCommitted(TaskQueuesError, ResultTimeout):  # type: ignore[misc]
    """A thread tried to wait for a job that cannot start until that same thread commits.

    It is also Celery's `TimeoutError`, which is how the wait would otherwise have ended.
    """


class JobResult(AsyncResult):  # type: ignore[misc]
    def get(self, *args: Any, **options: Any) -> Any:
        if not self.ignored:  # Celery does not wait for an ignored result
            refuse_if_uncommitted({self.id})
        return super().get(*args, **options)

    wait = get


def refuse_if_uncommitted(result_ids: set[str]) -> None:
    """Raise if any of the jobs was sent in this thread's open transaction.

    The result classes call this, and not the backend, so that it works with any result backend.
    """
    if framework.current().is_uncommitted(result_ids):
        raise NotCommitted(
            "the job cannot start until this thread's atomic() block commits, and with "
            "ATOMIC_REQUESTS a whole view is one; wait for its result after the block, "
            "or send it with transactional=False"
        )


def _reading_together(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `GroupResult`, so that it first reads all the members in one statement."""

    @wraps(method)
    def wrapper(self: GroupResult, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.app.backend, ResultBackend):
            return method(self, *args, **kwargs)
        # Celery caches a result in `_cache` once it is ready, so those need not be read again.
        unknown = [leaf.id for leaf in leaves_of(self) if leaf._cache is None]
        with self.app.backend.reading_ahead(unknown):
            return method(self, *args, **kwargs)

    return wrapper


class JobGroupResult(GroupResult):  # type: ignore[misc]
    completed_count = _reading_together(GroupResult.completed_count)
    failed = _reading_together(GroupResult.failed)
    maybe_throw = _reading_together(GroupResult.maybe_throw)
    ready = _reading_together(GroupResult.ready)
    successful = _reading_together(GroupResult.successful)
    waiting = _reading_together(GroupResult.waiting)

    def iter_native(self, *args: Any, **options: Any) -> Any:
        refuse_if_uncommitted({leaf.id for leaf in leaves_of(self)})
        return super().iter_native(*args, **options)
