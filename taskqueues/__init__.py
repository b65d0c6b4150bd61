"""Celery for mixed fleets: jobs matched to workers by dimensions, and kept in PostgreSQL.

The public names are those here and those that `docs/reference.md` lists. All else is private.
"""

from taskqueues.app import App
from taskqueues.errors import JobNotFound, TaskQueuesError
from taskqueues.limit import Limit
from taskqueues.producer.awaiting import enqueue_async, enqueue_many_async, get_async
from taskqueues.producer.enqueue import enqueue, enqueue_many
from taskqueues.slices import Slice
from taskqueues.store.records import Attempt, Job, JobState

__all__ = [
    "App",
    "Attempt",
    "Job",
    "JobNotFound",
    "JobState",
    "Limit",
    "Slice",
    "TaskQueuesError",
    "enqueue",
    "enqueue_async",
    "enqueue_many",
    "enqueue_many_async",
    "get_async",
]
