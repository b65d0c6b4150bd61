"""Keeping a user's own result backend from showing a success before the job's writes commit.

Celery stores the result as soon as the task returns. A caller's `get()` would then return while
`self.session` is still uncommitted, or even though it is then rolled back.
"""

from functools import partial, wraps
from typing import Any

from celery import states
from celery.backends.base import Backend

from taskqueues.running.run import current_run


def store_successes_after_commit(backend: Backend) -> None:
    store = backend.store_result
    is_in_django = type(backend).__module__.startswith("django_celery_results.backends.database")

    @wraps(store)
    def store_result(
        task_id: str, result: object, state: str, *more: Any, **options: Any
    ) -> object:
        run, request = current_run(), options.get("request")
        is_own_success = state == states.SUCCESS and run and run.is_job(task_id)
        # Celery reads a member's result back at once, to count its chord. Under `atomic=True`,
        # Django's backend writes in the job's own transaction.
        cannot_wait = getattr(request, "chord", None) or (
            is_in_django and getattr(backend.app.current_worker_task, "atomic", False)
        )
        if cannot_wait or not (run and is_own_success and run.transaction.is_open):
            return store(task_id, result, state, *more, **options)
        backend.encode(result)  # a result that cannot be stored must still fail its job
        run.after_commit.insert(0, partial(store, task_id, result, state, *more, **options))
        return result

    backend.store_result = store_result
