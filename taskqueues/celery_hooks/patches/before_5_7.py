"""Workarounds that make Celery and kombu before 5.7 behave as 5.7 does."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import celery
from billiard.einfo import ExceptionInfo
from billiard.pool import ApplyResult
from celery import signals, states
from celery.concurrency.base import BasePool
from celery.exceptions import TimeLimitExceeded
from celery.worker.request import Request
from kombu.asynchronous import Hub

# Whether Celery itself calls a task's failure hooks after a hard time limit. If so, it also sends
# the event `task-failed`.
CALLS_HOOKS = celery.VERSION >= (5, 7)


def wake_for_other_threads(hub: Hub | None, *, has_broker: bool = True) -> None:
    """Make the worker's event loop wake up when another thread calls `call_soon`.

    Before kombu 5.7, the call waited until something else woke the loop. That delayed a bot's new
    subscriptions, and each acknowledgement of the threads pool, by seconds.

    Later versions need it only without a broker: a loop that has no socket to watch sleeps for
    0.1 s at a time, and cannot be woken.

    Call this on each connection to the broker, since losing one resets the hub.
    """
    if hub is not None and not (has_broker and hasattr(hub, "_waker")):
        reader = _install(hub)
        hub.add_reader(reader.fileno(), reader.recv, 4096)


@cache
def _install(hub: Hub) -> socket.socket:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    original, loop_thread = hub.call_soon, threading.get_ident()

    def call_soon(callback: Callable[..., object], *args: object) -> object:
        promise = original(callback, *args)
        if threading.get_ident() != loop_thread:
            with suppress(BlockingIOError):  # the socket is full, so the loop will wake anyway
                writer.send(b"\0")
        return promise

    hub.call_soon = call_soon
    return reader


def time_out(request: Request, limit: float | None, info: ExceptionInfo) -> None:
    """Report a hard time limit, and call the task's failure hooks if Celery does not."""
    request.on_timeout(False, limit)
    if CALLS_HOOKS:
        return
    task, error = request.task, TimeLimitExceeded(limit)
    task.on_failure(error, request.id, request.args, request.kwargs, info)
    task.after_return(states.FAILURE, error, request.id, request.args, request.kwargs, None)
    signals.task_failure.send(
        sender=task,
        task_id=request.id,
        exception=error,
        args=request.args,
        kwargs=request.kwargs,
        traceback=None,
        einfo=info,
    )


@contextmanager
def still_tracking(pool: BasePool, running: Sequence[ApplyResult]) -> Iterator[None]:
    """Keep the pool tracking the `running` jobs, though it is flushed inside this block.

    On a flush, older versions of Celery forget even the running jobs. They then never report those
    jobs' ends, and give the next job to a process that is still busy.
    """
    try:
        yield
    finally:
        for pending in running:
            if not pending.ready():
                pending._cache[pending._job] = pending
                if (process := getattr(pending, "_write_to", None)) and process.exitcode is None:
                    pool._pool._busy_workers.add(process.inqW_fd)
