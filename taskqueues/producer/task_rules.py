"""Reading and checking the limits and fair shares that a task declares."""

from collections.abc import Iterable
from inspect import iscoroutinefunction, unwrap

from celery import Celery, Task

from taskqueues.errors import TaskQueuesError
from taskqueues.model.batching import batching_of, check_size
from taskqueues.model.limit import ANY_TASK, Limit, TaskRules
from taskqueues.model.parsing.durations import to_seconds
from taskqueues.model.tags import check_word
from taskqueues.model.text import show

_MOST_LIMITS = 8


def rules_of(task: Task) -> TaskRules:
    limits, fair_by = getattr(task, "limits", None) or (), getattr(task, "fair_by", None)
    limits = [limits] if isinstance(limits, Limit) else limits
    if not isinstance(limits, list | tuple) or not all(isinstance(x, Limit) for x in limits):
        raise TaskQueuesError(f"{task.name!r} has limits={show(limits)}; give a list of Limit(...)")
    if len(limits) > _MOST_LIMITS:
        raise TaskQueuesError(
            f"{task.name!r} has {len(limits)} limits; it may have {_MOST_LIMITS} at most"
        )
    if fair_by is not None:
        check_word(fair_by, f"fair_by of {task.name!r}")
    if (deadline := getattr(task, "deadline", None)) is not None:
        deadline = to_seconds(deadline, f"deadline of {task.name!r}", least=0.001)
    if (limits or fair_by or deadline) and not getattr(task, "outbox", True):
        raise TaskQueuesError(
            f"{task.name!r} has outbox=False, so it cannot have limits, fair_by or a deadline"
        )
    return TaskRules(tuple(limits), fair_by, batching_of(task), deadline)


def check_rules(task: Task, others: Iterable[Task]) -> None:
    """Validate a task's options. Also raise if it defines a limit differently from another task."""
    most = getattr(task, "max_lost_deliveries", None)
    if most is not None and not (type(most) is int and 1 <= most <= 10**6):
        raise TaskQueuesError(
            f"{task.name!r} has max_lost_deliveries={show(most)}; give 1 to 1,000,000"
        )
    if (size := getattr(task, "batch_size", None)) is not None:
        check_size(size, f"batch_size of {task.name!r}")
    if not isinstance(keep_log := getattr(task, "keep_log", None), bool | None):
        raise TaskQueuesError(f"{task.name!r} has keep_log={show(keep_log)}; give True or False")
    if keep_log and not getattr(task, "outbox", True):
        raise TaskQueuesError(f"{task.name!r} has outbox=False, so it cannot have keep_log=True")
    for limit in rules_of(task).limits:
        for other in (task, *(each for each in others if each.name != task.name)):
            for other_limit in rules_of(other).limits:
                if other_limit.name == limit.name and _terms(other_limit) != _terms(limit):
                    raise TaskQueuesError(
                        f"limit {limit.name!r} has two definitions: {limit} on {task.name!r}, and "
                        f"{other_limit} on {other.name!r}; define it once, and share that"
                    )


def _terms(limit: Limit) -> object:
    """Return what a limit enforces, so that the rates "60/m" and "1/s" compare as equal."""
    return limit.concurrency, limit._per_second, limit._most_tokens, limit.per, limit.across_waits


def rules_of_app(app: Celery, fair_by: str | None) -> dict[str, TaskRules]:
    """Return the rules of each task that the app knows. `fair_by` is the app's setting."""
    found = {name: rules_of(task) for name, task in app.tasks.items()}
    # A task that has no rules gets the app's `fair_by` through the stored row for `ANY_TASK`. A
    # task with limits or a deadline has its own row, so the default must be copied into that.
    own = {
        name: each._replace(fair_by=each.fair_by or fair_by)
        if each.limits or each.deadline
        else each
        for name, each in found.items()
    }
    # Store the app-wide default only if this process sets `fair_by` or has the app's tasks. A
    # process with neither may lack the app's settings, and would erase the stored default.
    if fair_by or any(not _is_built_in(task) for task in app.tasks.values()):
        own[ANY_TASK] = TaskRules(fair_by=fair_by)
    return own


def _is_built_in(task: Task) -> bool:
    return task.__module__.partition(".")[0] in ("celery", "taskqueues")


def is_async(task: Task) -> bool:
    """Say whether the task's function, or one that it wraps, is an `async def`."""
    return iscoroutinefunction(unwrap(task.run, stop=iscoroutinefunction))
