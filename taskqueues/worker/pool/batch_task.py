"""`@app.batch_task`: declaring a task whose function takes the arguments of many jobs at once.

The function gets a list with each job's argument. It returns a list with an *element* for each job:
that job's result, or an exception with which the job fails. `batch.py` runs a batch.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from functools import update_wrapper
from inspect import iscoroutine, signature
from typing import Any

from celery import Celery, Task
from celery.exceptions import Retry

from taskqueues.errors import TaskQueuesError
from taskqueues.model.batching import Batching
from taskqueues.model.display import counted
from taskqueues.model.text import show
from taskqueues.running.run import current_run
from taskqueues.worker.pool.event_loop import run_to_end

_REFUSED = {
    "batch_size": "give size= instead",
    "atomic": "write through `self.session`, or use `transaction.atomic()` in the function",
    "pydantic": "validate the arguments in the function",
}


class RetryAll(Retry):  # type: ignore[misc]
    """Raised when a batch's function calls `self.retry`. Each job then calls `retry` itself."""

    def __init__(self, retry: Callable[[], object], *, is_last_try: bool) -> None:
        super().__init__()
        self.retry = retry
        # True if one of the jobs has no retry left, and so would fail.
        self.is_last_try = is_last_try


def declare(
    app: Celery, function: Callable[..., object], batching: Batching, options: dict[str, Any]
) -> Task:
    """Register `function` as a Celery task that takes a single job's argument.

    A worker first calls `function` for the whole batch. It then runs the Celery task for each job,
    which only returns that job's element. Anywhere else, as in a direct or an eager call, the task
    calls `function` with a list of one.
    """
    for name, remedy in _REFUSED.items():
        if options.get(name):
            raise TaskQueuesError(f"a batch task cannot have {name}=; {remedy}")
    if not options.get("outbox", True):
        raise TaskQueuesError("a batch task cannot have outbox=False, as only jobs are batched")
    is_bound = options.pop("bind", False)
    _check_parameters(function, is_bound)

    def begin(task: Task, items: list[object]) -> object:
        return function(task, items) if is_bound else function(items)

    def call_with(task: Task, items: list[object]) -> list[object]:
        count = len(items)  # the function may change the list
        returned = begin(task, items)
        return _as_list(task, run_to_end(returned) if iscoroutine(returned) else returned, count)

    def one(task: Task, item: object, /) -> object:
        if (run := current_run()) and run.element and run.is_job(task.request.id):
            return run.element()
        returned = begin(task, [item])
        return _awaiting_only(task, returned) if iscoroutine(returned) else _only(task, returned)

    update_wrapper(one, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    del one.__wrapped__  # type: ignore[attr-defined]  # Celery must check calls against `one`
    own = {"taskqueues_batching": batching, "taskqueues_call_with": call_with, "retry": _retry}
    own |= {name: _refused_in_a_batch(name) for name in ("replace", "update_state", "add_to_chord")}
    return app.task(one, bind=True, **own, **options)


def _check_parameters(function: Callable[..., object], is_bound: bool) -> None:
    wanted = ["self", "items"] if is_bound else ["items"]
    try:
        signature(function).bind(*wanted)
    except TypeError:
        raise TaskQueuesError(
            f"the batch task {function.__name__!r} takes {signature(function)}, but is called "
            f"with ({', '.join(wanted)}), where items is the list of its jobs' arguments"
        ) from None


async def _awaiting_only(task: Task, returned: Awaitable[object]) -> object:
    return _only(task, await returned)


def _only(task: Task, returned: object) -> object:
    [element] = _as_list(task, returned, 1)
    if isinstance(element, Exception):
        raise element
    return element


def _retry(task: Task, *args: object, throw: bool = True, **options: object) -> object:
    """The task's `retry` method. During a batch's call, put the retry off until each job's turn."""
    if (run := current_run()) and run.batch:
        most = task.max_retries if options.get("max_retries") is None else options["max_retries"]
        is_last_try = most is not None and task.request.retries >= most
        raise RetryAll(lambda: task.retry(*args, **options), is_last_try=is_last_try)
    if errbacks := getattr(task.request, "taskqueues_errbacks", None):
        options.setdefault("link_error", errbacks)
    return super(type(task), task).retry(*args, throw=throw, **options)


def hide_errbacks(task: Task) -> None:
    """Keep Celery's tracer from calling the current job's errbacks. A retry still inherits them."""
    request = task.request
    request.taskqueues_errbacks, request.errbacks = request.errbacks, None


def _refused_in_a_batch(name: str) -> Callable[..., object]:
    """Return a method for the task that works only for a single job, as in one of its hooks."""

    def method(task: Task, *args: object, **options: object) -> object:
        if (run := current_run()) and run.batch and not options.get("task_id"):
            raise TaskQueuesError(
                f"the batch task {task.name!r} cannot call self.{name}, since a batch has no "
                "single job; return an element for each job, and chain another task after this one"
            )
        return getattr(super(type(task), task), name)(*args, **options)

    return method


def _as_list(task: Task, returned: object, count: int) -> list[object]:
    # Iterating over a pandas DataFrame would give the names of its columns.
    is_ordered = not (
        isinstance(returned, str | bytes | Mapping | Set) or hasattr(returned, "columns")
    )
    elements = list(returned) if is_ordered and isinstance(returned, Iterable) else None
    if elements is None or len(elements) != count:
        found = show(returned) if elements is None else counted(len(elements), "element")
        raise TaskQueuesError(
            f"the batch task {task.name!r} returned {found} for {counted(count, 'job')}; "
            "return a list with an element for each, in their order"
        )
    # NumPy, PyTorch and pandas turn their arrays and numbers into plain ones with `tolist`.
    return [each.tolist() if hasattr(each, "tolist") else each for each in elements]
