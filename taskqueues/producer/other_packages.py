"""Sending the tasks of other Celery packages, where the usual rules would give a wrong result."""

from functools import lru_cache

from celery import Task

from taskqueues.errors import TaskQueuesError
from taskqueues.model.batching import batching_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.producer.task_rules import is_async

_LOCK_PACKAGES = ("celery_once", "celery_singleton")
# The header in which tenant-schemas-celery names the PostgreSQL schema of a job's tenant.
_SCHEMA = "_schema_name"


def lock_package_of(task: Task | None) -> str | None:
    """Name the package, if any, with which the task takes a lock in Redis as it is sent.

    Only its run releases that lock. If a rollback dropped the job, later calls would be skipped. So
    such a task does not join a transaction.
    """
    kind: type = type(task)
    return _lock_package_in(kind)


@lru_cache(maxsize=4096)
def _lock_package_in(kind: type) -> str | None:
    packages = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return next((x.replace("_", "-") for x in packages if x in _LOCK_PACKAGES), None)


def tenants_schema(options: Decoded) -> str | None:
    schema = (options.get("headers") or {}).get(_SCHEMA)
    return None if schema in (None, "public") else str(schema)


def check_tenants_task(task: Task | None, options: Decoded) -> None:
    """Refuse a task whose queries would go to the schema `public`, and not to its tenant's.

    The package selects the schema in `task_prerun`, for one thread's connection. A batch's function
    is called before that signal, and an async task's queries run on another thread.
    """
    if task and (schema := tenants_schema(options)) and (batching_of(task) or is_async(task)):
        raise TaskQueuesError(
            f"{task.name!r} is async or takes a batch, so it would not run in the schema "
            f"{schema!r}; send it from the public schema, with the tenant as an argument"
        )
