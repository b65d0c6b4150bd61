"""Refusing to wait for a job that cannot start until the waiting thread commits.

The check is on the results and not in the backend, so that it holds with any result backend.
"""

from typing import Any

from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult

from taskqueues.db import framework
from taskqueues.errors import TaskQueuesError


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
