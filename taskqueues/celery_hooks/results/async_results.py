"""A group's result, which reads all of its members with one statement."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult, GroupResult

from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.celery_hooks.results.chords import leaves_of
from taskqueues.db import framework
from taskqueues.errors import TaskQueuesError


# MERGED: Refusing to wait for a job that cannot start until the waiting thread commits.
#
# The check is on the results and not in the backend, so that it holds with any result backend.
class NotCommitted(TaskQueuesError, ResultTimeout):  # type: ignore[misc]
    """Also Celery's `TimeoutError`, which the wait would have ended in."""


class JobResult(AsyncResult):  # type: ignore[misc]
    def get(self, *args: Any, **options: Any) -> Any:
        if not self.ignored:  # Celery does not wait for those
            refuse_if_uncommitted({self.id})
        return super().get(*args, **options)

    wait = get


def refuse_if_uncommitted(result_ids: set[str]) -> None:
    if framework.current().is_uncommitted(result_ids):
        raise NotCommitted(
            "the job cannot start until this thread's atomic() block commits, and with "
            "ATOMIC_REQUESTS a whole view is one; wait for its result after the block, "
            "or send it with transactional=False"
        )


def _reading_together(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: GroupResult, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.app.backend, ResultBackend):
            return method(self, *args, **kwargs)
        # A result that is ready has kept its record in `_cache`.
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
