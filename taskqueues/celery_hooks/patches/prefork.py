"""What the library needs of the prefork pool's insides."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from billiard import common
from billiard.pool import ApplyResult
from celery.concurrency.base import BasePool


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


@contextmanager
def still_tracking(pool: BasePool, running: Sequence[ApplyResult]) -> Iterator[None]:
    """Flush the pool inside this.

    Older versions of Celery forget even the running jobs then. They never report those jobs' ends,
    and give the next job to a process that is still busy.
    """
    try:
        yield
    finally:
        for pending in running:
            if not pending.ready():
                pending._cache[pending._job] = pending
                if (process := getattr(pending, "_write_to", None)) and process.exitcode is None:
                    pool._pool._busy_workers.add(process.inqW_fd)


def watch_all_processes_anew(pool: BasePool) -> None:
    """Call this on each connection to the broker.

    Celery stops watching a process that seems to exit, and leaves None in place of its descriptor.
    If that process is still in the pool at a reconnect, the None would crash the worker.
    """
    for process in pool._pool._pool:
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll
