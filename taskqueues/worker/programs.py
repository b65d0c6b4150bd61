"""Finding and killing the subprocesses that a job has started, even after its process has died.

A job sets a number on its process, its *mark*, which every subprocess inherits. On Linux the mark
is stored as the soft limit on file locks, RLIMIT_LOCKS, which the kernel has ignored since version
2.4.25. Unlike a process group or an environment variable, that survives `setsid`, a replaced
environment and a plain fork.

Other systems cannot read another process's limits, and gVisor refuses to set this one. There the
mark is an environment variable. That cannot always be read: a fork shows the environment that its
parent began with, and macOS hides that of its own programs, such as `sh`. So each pool process also
leads a session, and the job's programs include the session's unmarked members, and all descendants.
"""

import multiprocessing.process
import os
import re
import subprocess
import sys
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import psutil

_VARIABLE = "TASKQUEUES_RUN"
_NO_LIMIT = -1
# The command line of a process that `multiprocessing` or joblib has spawned.
_POOL = re.compile(r"from multiprocessing\.|loky\.backend")


def mark_of(token: str) -> int:
    """Return the mark of a delivery's first job. Each later job's is one more."""
    return uuid.UUID(token).int % 2**62


def prepare_process() -> None:
    """Call this in each new pool process."""
    if not _can_use_limit():
        with suppress(PermissionError):  # the user's code has made it a group's leader
            os.setsid()


def set_mark(mark: int | None) -> None:
    """Mark the programs that this process starts from now on.

    A `multiprocessing` pool that an earlier job has kept may work for this job, so it gets the mark
    too.
    """
    if _can_use_limit():
        _set_limit(mark or _NO_LIMIT)
        for pid in _kept_processes() if mark else ():
            with suppress(psutil.Error):
                psutil.Process(pid).rlimit(psutil.RLIMIT_LOCKS, (mark or _NO_LIMIT, _NO_LIMIT))
    else:
        os.environ[_VARIABLE] = str(mark or "")


def start_daemon(args: str | Sequence[Any], **options: Any) -> "subprocess.Popen[Any]":
    """Start a program without the mark, and in a session of its own."""
    env = os.environ if options.get("env") is None else options["env"]
    options |= {"env": {k: v for k, v in env.items() if k != _VARIABLE}, "start_new_session": True}
    if _can_use_limit():
        options["preexec_fn"] = partial(_set_limit, _NO_LIMIT)
    return subprocess.Popen(args, **{"stdin": subprocess.DEVNULL, **options})


def kill(mark: int, pool_process: int = 0) -> list[psutil.Process]:
    """Kill a job's programs, and return those that had not gone yet.

    Give the pid of the job's `pool_process` only if that has just died, and so cannot be reused.
    """
    alive = psutil.process_iter()
    if _can_use_limit():
        found = [each for each in alive if _limit_of(each) == mark]
    else:
        found = _by_environment(list(alive), str(mark), pool_process)
    # A resource tracker ends by itself, once it has removed the job's shared memory.
    found = [x for x in found if not (is_gone(x.pid) or "resource_tracker" in _command_of(x))]
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return found


def is_gone(pid: int) -> bool:
    """A process shows as a zombie even while one of its threads is stuck in a driver."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def describe(pid: int) -> str:
    with suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} (pid {pid})"
    return f"pid {pid}"


def _kept_processes() -> list[int]:
    # `active_children` would be slower, and this is called for every job.
    children = multiprocessing.process._children  # type: ignore[attr-defined]
    module = sys.modules.get("multiprocessing.forkserver")
    server = module._forkserver._forkserver_pid if module else None
    if not (children or server):
        return []
    return list(filter(None, [server, *(each.pid for each in multiprocessing.active_children())]))


def _command_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@cache
def _can_use_limit() -> bool:
    if not psutil.LINUX:
        return False
    import resource  # Windows lacks it

    try:
        # If an operator has set a hard limit, a mark would exceed it.
        soft, hard = resource.getrlimit(psutil.RLIMIT_LOCKS)
        resource.setrlimit(psutil.RLIMIT_LOCKS, (soft, hard))
    except (OSError, ValueError):
        return False
    return hard == _NO_LIMIT


def _set_limit(soft: int) -> None:
    import resource

    resource.setrlimit(psutil.RLIMIT_LOCKS, (soft, _NO_LIMIT))


def _limit_of(process: psutil.Process) -> int | None:
    with suppress(psutil.Error, OSError):  # it has gone, or is another user's
        return process.rlimit(psutil.RLIMIT_LOCKS)[0]
    return None


def _by_environment(alive: list[psutil.Process], mark: str, session: int) -> list[psutil.Process]:
    found, children = [], defaultdict[int, list[psutil.Process]](list)
    for process in alive:
        with suppress(psutil.Error, OSError):  # it has gone, or is another user's
            shown = _variable_of(process)
            is_member = session and os.getsid(process.pid) == session
            if shown == mark or (is_member and (not shown or _POOL.search(_command_of(process)))):
                found.append(process)
            else:
                children[process.ppid()].append(process)
    for process in found:  # the list grows
        found += children.pop(process.pid, ())
    return found


def _variable_of(process: psutil.Process) -> str | None:
    with suppress(psutil.AccessDenied):
        return process.environ().get(_VARIABLE)
    return None
