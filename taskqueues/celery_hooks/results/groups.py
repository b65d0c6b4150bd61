"""A group's result, which reads all of its members with one statement."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery.result import GroupResult

from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.celery_hooks.results.chords import leaves_of
from taskqueues.celery_hooks.results.uncommitted import refuse_if_uncommitted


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
