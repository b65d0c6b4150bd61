"""The main process's own child processes, and the orphans that it inherits as PID 1."""

import multiprocessing
import os
import subprocess
from _thread import RLock
from contextlib import suppress
from functools import cache, wraps
from typing import Any
from weakref import WeakValueDictionary

import billiard
import psutil

_starting = RLock()
_programs: "WeakValueDictionary[int, subprocess.Popen[Any]]" = WeakValueDictionary()


@cache
def watch_programs() -> None:
    """Note each program that `subprocess` starts, and keep other threads from forking meanwhile.

    `Popen` waits until every copy of one of its pipes has been closed. A pool process that was
    forked at that moment would keep its copy, and so block the thread for as long as it lived.
    """
    original = subprocess.Popen.__init__

    @wraps(original)
    def start(program: "subprocess.Popen[Any]", *args: Any, **options: Any) -> None:
        with _starting:
            original(program, *args, **options)
            _programs[program.pid] = program

    subprocess.Popen.__init__ = start  # type: ignore[method-assign, assignment]
    os.register_at_fork(
        before=_starting.acquire,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )


class OrphanReaper:
    """Does the work of `init`: collects the exit status of processes whose parents have died.

    It must not take the status of a child that other code in this process is going to wait for.
    """

    def __init__(self) -> None:
        watch_programs()
        self._seen: set[int] = set()

    def reap(self) -> float:
        zombies = set()
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.status() == psutil.STATUS_ZOMBIE:
                    zombies.add(child.pid)
        known = (*billiard.process._children.copy(), *multiprocessing.process._children.copy())  # type: ignore[attr-defined]
        # Whoever has called `os.system` or `os.fork` has had a round's time to collect its child.
        for pid in (zombies & self._seen) - {each.pid for each in known}:
            if not (program := _programs.get(pid)) or program.returncode is not None:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
        self._seen = zombies
        return 0.5
