"""Finding and killing the programs that a run has started, even after its own process has died.

A run marks its process with a number, which every process that it starts inherits. On Linux the
mark is the limit on file locks, which the kernel has ignored since version 2.4.25. Unlike a process
group or a variable, it survives `setsid`, a replaced environment and a plain fork. Other systems
cannot read another process's limits, so there the mark is a variable.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_VARIABLE = "TASKQUEUES_RUN"
_IN_A_LIMIT = psutil.LINUX


def mark_of(token: str) -> int:
    return uuid.UUID(token).int % 2**62


@contextmanager
def marked(mark: int) -> Iterator[None]:
    """Mark the programs that this process starts in the block."""
    _set_mark(mark)
    try:
        yield
    finally:
        _set_mark(None)


def kill(mark: int) -> bool:
    """Kill the processes that have the mark. Return whether all had already gone."""
    found = [each for each in psutil.process_iter() if _has_mark(each, mark)]
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return not found


def _set_mark(mark: int | None) -> None:
    if not _IN_A_LIMIT:
        os.environ[_VARIABLE] = str(mark or "")
        return
    import resource  # Windows lacks it, and can still be a producer

    hard = resource.getrlimit(psutil.RLIMIT_LOCKS)[1]
    if hard == resource.RLIM_INFINITY:  # else an operator has set it, and no mark fits under it
        resource.setrlimit(psutil.RLIMIT_LOCKS, (mark or hard, hard))


def _has_mark(process: psutil.Process, mark: int) -> bool:
    try:
        if _IN_A_LIMIT:
            has_it = process.rlimit(psutil.RLIMIT_LOCKS)[0] == mark
        else:
            has_it = process.environ().get(_VARIABLE) == str(mark)
        return has_it and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):  # it has gone, or is another user's
        return False
