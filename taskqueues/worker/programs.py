"""Finding and killing the subprocesses that a job has started, even after its process has died.

A job sets a number on its process, its *mark*, which every subprocess inherits. On Linux the mark
is stored as the soft limit on file locks, RLIMIT_LOCKS, which the kernel has ignored since version
2.4.25. Unlike a process group or an environment variable, that survives `setsid`, a replaced
environment and a plain fork. Other systems cannot read another process's limits, so there the mark
is an environment variable.
"""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import psutil

_VARIABLE = "TASKQUEUES_RUN"
_IN_A_LIMIT = psutil.LINUX


def mark_of(token: str) -> int:
    """Return the mark of a delivery's first job. Each later job's is one more."""
    return uuid.UUID(token).int % 2**62


def kill(mark: int) -> bool:
    """Kill the processes that have the mark. Return whether all had already gone."""
    found = [each for each in psutil.process_iter() if _has_mark(each, mark)]
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return not found


def set_mark(mark: int | None) -> None:
    """Mark the programs that this process starts from now on."""
    if not _IN_A_LIMIT:
        os.environ[_VARIABLE] = str(mark or "")
        return
    if set_limit := _limit_setter():
        set_limit(mark)


@cache
def _limit_setter() -> Callable[[int | None], None] | None:
    import resource  # Windows lacks it, and can still be a producer

    # If an operator has set a hard limit, the mark would exceed it, so the process stays unmarked.
    if (hard := resource.getrlimit(psutil.RLIMIT_LOCKS)[1]) != resource.RLIM_INFINITY:
        return None
    return lambda mark: resource.setrlimit(psutil.RLIMIT_LOCKS, (mark or hard, hard))


def _has_mark(process: psutil.Process, mark: int) -> bool:
    try:
        if _IN_A_LIMIT:
            has_it = process.rlimit(psutil.RLIMIT_LOCKS)[0] == mark
        else:
            has_it = process.environ().get(_VARIABLE) == str(mark)
        return has_it and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):  # it has gone, or is another user's
        return False
