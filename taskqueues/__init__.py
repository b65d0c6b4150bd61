"""Celery for mixed fleets: jobs are kept in PostgreSQL and matched to workers by dimensions.

The public API is the names exported here and those listed in `docs/reference.md`. Everything else
is private.

To read the code, start with `docs/architecture.md`, which has a glossary. `app.py` wires the parts
together, and `store/lifecycle/transitions.py` lists a job's states.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from taskqueues.api.awaiting import enqueue_async, enqueue_many_async, get_async
    from taskqueues.api.current import Call, CurrentJob, current_job
    from taskqueues.api.enqueue import enqueue, enqueue_many
    from taskqueues.api.generics import AsyncResult, Signature, Task
    from taskqueues.app import App
    from taskqueues.errors import JobNotFound, TaskIdInUse, TaskQueuesError, WaitTimeout
    from taskqueues.model.limit import Limit
    from taskqueues.model.records import Attempt, Job, JobState
    from taskqueues.model.slices import Slice
    from taskqueues.running.shared_clients import shared_client

__all__ = [
    "App",
    "AsyncResult",
    "Attempt",
    "Call",
    "CurrentJob",
    "Job",
    "JobNotFound",
    "JobState",
    "Limit",
    "Signature",
    "Slice",
    "Task",
    "TaskIdInUse",
    "TaskQueuesError",
    "WaitTimeout",
    "current_job",
    "enqueue",
    "enqueue_async",
    "enqueue_many",
    "enqueue_many_async",
    "get_async",
    "shared_client",
]

# Importing these takes a second, which `taskqueues alive` must not pay. So it is put off until one
# of the names is used.
_MODULES = {
    "app": ["App"],
    "api.awaiting": ["enqueue_async", "enqueue_many_async", "get_async"],
    "api.current": ["Call", "CurrentJob", "current_job"],
    "api.enqueue": ["enqueue", "enqueue_many"],
    "api.generics": ["AsyncResult", "Signature", "Task"],
    "errors": ["JobNotFound", "TaskIdInUse", "TaskQueuesError", "WaitTimeout"],
    "model.limit": ["Limit"],
    "model.records": ["Attempt", "Job", "JobState"],
    "model.slices": ["Slice"],
    "running.shared_clients": ["shared_client"],
}

if not TYPE_CHECKING:  # a type checker would take this to allow any name

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = found = getattr(import_module(f"taskqueues.{module}"), name)
                return found
        raise AttributeError(f"module 'taskqueues' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
