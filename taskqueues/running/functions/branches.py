"""A function's *branches*: the asyncio tasks and threads that it runs in.

asyncio does not say who awaits a task, so this reads the task's callbacks.
"""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any

from greenlet import getcurrent

from taskqueues import blocking
from taskqueues.running.children import children_of_current_job

# The current asyncio task, the one that has started it and so on, and last the thread.
Lineage = list[object]


def lineage() -> Lineage:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    children = children_of_current_job()
    tasks = children.lineage(task) if children else filter(None, [task])
    return [*tasks, threading.current_thread()]


def are_siblings(one: Lineage, other: Lineage) -> bool:
    """Say whether these are two asyncio tasks of which neither has started the other."""
    return one[-1] is other[-1] and one[0] not in other and other[0] not in one


def has_seen_end_of(other: Lineage) -> bool:
    """Say whether the current branch is the other one, or has started it and seen how it ended."""
    own, task = lineage()[0], other[0]
    is_over = isinstance(task, asyncio.Task) and task.done() and not task._log_traceback
    return own is task or (is_over and own in other)


def is_in_race() -> bool:
    """Say whether the function will act on which of several asyncio tasks ends first."""
    return any(
        "as_completed" in name or "AsCompleted" in name or asyncio.FIRST_COMPLETED in values
        for name, values in map(_about, _callbacks_of(lineage()))
    )


def timeouts() -> list[Any]:
    """Return the timers of each `asyncio.timeout` and `wait_for` that the current branch is in."""
    tasks = lineage()
    # A timeout cannot cancel a task that nothing awaits.
    tasks = tasks[: next(i for i, task in enumerate(tasks) if not _has_waiter(task)) + 1]
    # Before Python 3.12, `wait_for` has no `Timeout`. Its timer and its task end the same future.
    waiters = [x for callback in _raw_callbacks_of(tasks) for x in getattr(callback, "args", ())]

    def is_ours(timer: Any) -> bool:
        if isinstance(owner := getattr(timer._callback, "__self__", None), asyncio.Timeout):
            return vars(owner)["_task"] in tasks
        return _about(timer._callback)[0] == "_release_waiter" and timer._args[0] in waiters

    return list(filter(is_ours, getattr(asyncio._get_running_loop(), "_scheduled", ())))


def time_out_now(within: float) -> None:
    """Fire the current branch's next timeout at once, if it is due within so many seconds."""
    timer = min(timeouts(), default=None)
    if timer and timer.when() <= asyncio.get_running_loop().time() + within:
        timer._callback(*timer._args)
        timer.cancel()


def gathers() -> dict[object, object]:
    """Map each `asyncio.gather` around the current branch to the member that the branch is in.

    This leaves out members that the function gave to `gather` as tasks, since other branches may
    hold those and read how they ended. `gather` clears `_log_destroy_pending` on its own.
    """
    return {
        callback: task
        for task in lineage()
        for callback in _callbacks_of([task])
        if _about(callback)[0].startswith("gather.") and not task._log_destroy_pending  # type: ignore[attr-defined]
    }


def error_of(task: object) -> BaseException | None:
    """Return the error that a task has raised or returned, without marking it as retrieved."""
    outcome = getattr(task, "_exception", None) or getattr(task, "_result", None)
    return outcome if isinstance(outcome, BaseException) else None


def is_awaited() -> bool:
    """Say whether the function waits for the current branch, and not for something else."""
    children = children_of_current_job()
    return not children or all(map(_has_waiter, children.lineage(asyncio.current_task())[:-1]))


def others() -> set[object]:
    """Return the asyncio tasks that the function waits for, and that wait for no other."""
    children = children_of_current_job()
    return {task for task in children.leaves() if _has_waiter(task)} if children else set()


def leaves() -> Callable[[], Collection[object]]:
    """Return a function that lists the asyncio tasks that the job's own task has started."""
    if children := children_of_current_job():
        return children.leaves
    loop = asyncio._get_running_loop()
    return lambda: tasks if loop and len(tasks := asyncio.all_tasks(loop)) > 1 else ()


def has_several() -> bool:
    children = children_of_current_job()
    return children.has_any if children else bool(leaves()())


def cancel_root() -> None:
    if (children := children_of_current_job()) and children.root is not asyncio.current_task():
        children.root.cancel()


def can_wait() -> bool:
    """Say whether a synchronous call can wait here while the other branches go on.

    It cannot on an event loop that the task has started itself, as with `asyncio.run`.
    """
    return not asyncio._get_running_loop() or isinstance(getcurrent(), blocking.Suspendable)


def wait(signal: futures.Future[None], seconds: float) -> None:
    """Let the other branches go on, until `wake` is called with the signal or the time is up."""
    if (loop := asyncio._get_running_loop()) is None:
        futures.wait([signal], seconds)
        return
    timer = loop.call_later(seconds, wake, signal)
    try:
        blocking.wait(signal)
    finally:
        timer.cancel()


def wake(signal: futures.Future[None]) -> None:
    with suppress(futures.InvalidStateError):
        signal.set_result(None)


def _raw_callbacks_of(tasks: Lineage) -> Iterator[Any]:
    for task in tasks:
        yield from (callback for callback, _ in getattr(task, "_callbacks", None) or ())


def _callbacks_of(tasks: Lineage) -> Iterator[Any]:
    return (getattr(callback, "func", callback) for callback in _raw_callbacks_of(tasks))


def _has_waiter(task: object) -> bool:
    return any(
        asyncio.isfuture(getattr(callback, "__self__", None))
        or (getattr(callback, "__module__", None) or "").startswith(("asyncio.", "anyio."))
        for callback in _callbacks_of([task])
    )


def _about(callback: Any) -> tuple[str, list[object]]:
    """Return the name of one of asyncio's own callbacks, and the strings in its closure."""
    if getattr(callback, "__module__", None) != "asyncio.tasks":
        return "", []
    values = (cell.cell_contents for cell in getattr(callback, "__closure__", None) or ())
    return callback.__qualname__, [value for value in values if isinstance(value, str)]
