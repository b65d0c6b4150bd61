"""Celery for mixed fleets: jobs matched to workers by dimensions, and kept in PostgreSQL.

The public names are those here and those that `docs/reference.md` lists. All else is private.
"""

from taskqueues.api.awaiting import enqueue_async, enqueue_many_async, get_async
from taskqueues.api.current import CurrentJob, current_job
from taskqueues.api.enqueue import enqueue, enqueue_many
from taskqueues.api.generics import AsyncResult, Signature, Task
from taskqueues.app import App
from taskqueues.errors import JobNotFound, TaskIdInUse, TaskQueuesError, WaitTimeout
from taskqueues.model.limit import Limit
from taskqueues.model.records import Attempt, Job, JobState
from taskqueues.model.slices import Slice

__all__ = [
    "App",
    "AsyncResult",
    "Attempt",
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
]
