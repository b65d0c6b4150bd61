"""What the library needs of the prefork pool's insides."""

from billiard import common
from billiard.pool import ApplyResult
from celery.bootsteps import RUN
from celery.concurrency.base import BasePool
from celery.worker import WorkController


def got_sigterm() -> bool:
    """Say whether the `SystemExit` in this pool process comes from billiard's signal handler."""
    return bool(common._should_have_exited[0])


def drop_time_limits(pending: ApplyResult) -> None:
    """Keep the pool from applying the worker's `--time-limit`. The supervisor applies a job's."""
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
    """Call this on each connection to the broker.

    Celery stops watching a process that seems to exit, and leaves None in place of its descriptor.
    If that process is still in the pool at a reconnect, the None would crash the worker.
    """
    for process in pool._pool._pool:
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll


# MERGED: Keeping a cold shutdown from stopping the pool inside its signal handler.
#
# The handler can interrupt the event loop halfway through a write to a pool process, or a read from
# one. Celery then waits there for a process that in turn waits for the rest of its message.
def stop_pool_after_the_loop(worker: WorkController) -> None:
    """Have the pool stop where it does in a warm shutdown: once, when the event loop has ended."""
    pool, original = worker.pool, worker.pool.stop

    def stop() -> None:
        if worker.blueprint.state == RUN:
            pool.terminate = stop  # the next call that the pool gets in a cold shutdown
        else:
            pool.stop = lambda: None  # a signal may come while this call waits
            original()

    pool.stop = stop
