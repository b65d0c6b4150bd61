"""Reading and patching the internals of Celery's prefork pool.

A `pending` here is billiard's record of one call that the pool has been given.
"""

import copy
import math
import multiprocessing.process
import sys
from dataclasses import dataclass
from typing import Any

from billiard import common, current_process
from billiard.compat import mem_rss
from billiard.pool import EX_RECYCLE, ApplyResult
from celery.bootsteps import RUN
from celery.concurrency.base import BasePool
from celery.worker import WorkController


@dataclass
class _TaskCount:
    left: float = math.inf
    # True if the process is to exit after its current call, however many tasks it has left.
    is_leaving: bool = False


# How many more tasks this pool process may run under `max_tasks_per_child`.
tasks_of_process = _TaskCount()


def is_pool_process() -> bool:
    """The solo pool sends `worker_process_init` too, in the main process."""
    return hasattr(getattr(current_process(), "_target", None), "wait_for_job")


def count_tasks() -> None:
    """Make this new pool process exit once `tasks_of_process` has none left.

    billiard counts the calls that it has given to the process, but one call can run many jobs.
    """
    worker: Any = current_process()._target
    tasks_of_process.left, original = worker.maxtasks or math.inf, worker.wait_for_job

    def wait_for_job() -> object:
        if tasks_of_process.left <= 0 or tasks_of_process.is_leaving:
            sys.exit(EX_RECYCLE)
        if call := original():
            tasks_of_process.left -= 1
        return call

    worker.wait_for_job = wait_for_job


def allow_multiprocessing() -> None:
    """Let this pool process start processes with `multiprocessing`.

    billiard gives that module its own record of the process. The record says that the process is a
    daemon, which may have no children, and has a key that only billiard can pickle.
    """
    record = copy.copy(current_process())
    key = multiprocessing.process.AuthenticationString(record.authkey)  # type: ignore[attr-defined]
    record._config = record._config | {"daemon": False, "authkey": key}
    multiprocessing.process._current_process = record  # type: ignore[attr-defined]


def is_over_memory() -> bool:
    """Say whether this pool process is past `max_memory_per_child`. It exits after its call."""
    most = getattr(getattr(current_process(), "_target", None), "max_memory_per_child", None)
    return bool(most and mem_rss() > most)


def got_sigterm() -> bool:
    """Say whether the `SystemExit` in this pool process comes from billiard's signal handler."""
    return bool(common._should_have_exited[0])


def drop_time_limits(pending: ApplyResult) -> None:
    """Keep the pool from enforcing `--time-limit`, which our supervisor does for jobs."""
    pending._timeout = pending._soft_timeout = None


def keep_if_written(pending: ApplyResult) -> bool:
    """Call this before the pool is flushed. Return whether the pool will still report on the job.

    When the broker is lost, the pool discards each job that no process has acknowledged yet. But a
    job that it has already written to a process's pipe still runs. The worker must keep tracking
    that job, or nothing would renew its lease.
    """
    if pending.accepted():
        return True
    if is_written := bool(getattr(pending, "_write_to", None)):
        pending.discard = lambda: None
    return is_written


def watch_all_processes_anew(pool: BasePool) -> None:
    """Clear what Celery has kept of old processes. Call this on each connection to the broker.

    Celery stops watching a pool process that seems to exit, and leaves None in place of its
    descriptor. If that process is still in the pool at a reconnect, Celery tries to use the None.

    If a process dies in a job, Celery also keeps the descriptor of its results, and reads from that
    again after a reconnect. By then the number may be that of the pipe which takes jobs to another
    process. The worker would swallow one of those jobs, and wait for that process for ever.
    """
    by_descriptor = pool._pool._fileno_to_outq
    for descriptor, process in list(by_descriptor.items()):
        if process not in pool._pool._pool:
            del by_descriptor[descriptor]
    for process in pool._pool._pool:
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll


def stop_pool_after_the_loop(worker: WorkController) -> None:
    """Make a cold shutdown stop the pool after the event loop has ended, as a warm one does.

    Celery would stop the pool inside its signal handler, which can deadlock. The handler may have
    interrupted the event loop halfway through a write to a pool process, or a read from one. Celery
    then waits for that process, while the process waits for the rest of its message.
    """
    pool, original = worker.pool, worker.pool.stop

    def stop() -> None:
        if worker.blueprint.state == RUN:
            # This is the signal handler. Stop when Celery next calls `terminate`, after the loop.
            pool.terminate = stop
        else:
            pool.stop = lambda: None  # in case a signal calls it again while this waits
            original()

    pool.stop = stop
