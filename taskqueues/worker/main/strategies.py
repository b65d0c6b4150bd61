"""Tasks with a `Strategy` of their own, such as those of celery-batches, cannot be jobs.

Such a task takes its messages itself, so nothing would claim its job, and the relay would send the
job again after it had run.
"""

from celery import Celery, Task
from celery.utils.imports import symbol_by_name
from celery.worker.strategy import default

from taskqueues.errors import TaskQueuesError


def has_own_strategy(task: Task) -> bool:
    return symbol_by_name(task.Strategy) is not default


def refuse_own_strategies(app: Celery) -> None:
    for name, task in app.tasks.items():
        if has_own_strategy(task) and getattr(task, "outbox", True):
            raise TaskQueuesError(why_no_job(name))


def why_no_job(name: str) -> str:
    return (
        f"{name!r} has a Strategy of its own, so it cannot run as a job; declare it with "
        "outbox=False, also in each process that sends it"
    )
