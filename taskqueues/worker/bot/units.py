"""Making sure that each unit, such as a GPU or a phone, is used by one job on its host at a time.

Each unit has a lock file in the temporary folder, which all of the host's workers share. The job's
process keeps it locked. The kernel releases the lock only when that process closes it or dies, so
the unit stays taken even if the process outlives its worker.

A job that is killed can also leave subprocesses behind that still use the unit. So each job writes
its *mark* (`worker/programs.py`) into the file, and clears it when it ends normally. Whoever finds
a mark in an unlocked file kills the processes with that mark. The unit is free once they have gone.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from taskqueues.blocking import sleep
from taskqueues.db.forks import reset_after_fork
from taskqueues.model.service import BotPart
from taskqueues.worker import programs

_PAUSE, _LONGEST_WAIT = 0.02, 1
# A program that has not gone this many seconds after SIGKILL counts as one that cannot be killed.
KILL_SECONDS = 10


class UnitTaken(Exception):
    """Another of the host's workers has taken the unit first."""


class UnitLocks:
    """The main process's view of the lock files."""

    def __init__(self) -> None:
        # For each unit on which an earlier job's program is left: since when, and its pid.
        self._left: dict[BotPart, tuple[float, int]] = {}

    def is_held(self, unit: BotPart) -> bool:
        with _opened(unit) as file:
            if not _try_to_lock(file, shared=True):
                self._left.pop(unit, None)
                return True
            if pids := _kill_what_is_left(file):
                self._left[unit] = self._left.get(unit, (time.monotonic(), 0))[0], pids[0]
            else:
                self._left.pop(unit, None)
            return bool(pids)

    def stuck(self) -> dict[BotPart, int]:
        """Return the units on which a program is left that cannot be killed, with its pid."""
        long_ago = time.monotonic() - KILL_SECONDS
        left = self._left.copy().items()
        return {unit: pid for unit, (at, pid) in left if at < long_ago and self.is_held(unit)}


@contextmanager
def holding(units: Iterable[BotPart], mark: int) -> Iterator[None]:
    """Lock the units for this block, or raise `UnitTaken`."""
    deadline = time.monotonic() + _LONGEST_WAIT
    with ExitStack() as held:
        files = {unit: held.enter_context(_opened(unit)) for unit in sorted(units)}
        for unit, file in files.items():
            while not _try_to_lock(file, shared=False) or _kill_what_is_left(file):
                if time.monotonic() > deadline:
                    raise UnitTaken(f"another job on its host has {unit.label}")
                sleep(_PAUSE)  # a blocking lock would stop a gevent pool's other jobs
        own = [file for file in files.values() if file.writable()]
        for file in own:
            os.pwrite(file.fileno(), b"%d" % mark, 0)
        yield
        for file in own:
            file.truncate(0)


def _kill_what_is_left(file: FileIO) -> list[int]:
    """Kill the programs whose mark is in the file, and return the pids of those not yet gone."""
    if not (file.writable() and (mark := os.pread(file.fileno(), 32, 0))):
        return []
    if not (left := programs.kill(int(mark)) if mark.isdigit() else []):
        file.truncate(0)
    return [process.pid for process in left]


@contextmanager
def _opened(unit: BotPart) -> Iterator[FileIO]:
    """Open a unit's file. Another user's is only locked, since its mark could not be trusted."""
    digest = hashlib.sha256(repr(tuple(unit)).encode()).hexdigest()[:32]
    path = Path(tempfile.gettempdir(), f"taskqueues-unit-{digest}")
    with suppress(FileExistsError), path.open("x") as new:
        os.fchmod(new.fileno(), 0o644)
    is_own = path.lstat().st_uid == os.geteuid()
    flags = (os.O_RDWR if is_own else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK
    with _LockFile(os.open(path, flags), "r+" if is_own else "r") as file:
        reset_after_fork(file)
        yield file


class _LockFile(FileIO):
    def after_fork(self) -> None:
        """Close the child's copy, or the child would keep the unit locked after its parent died."""
        self.close()


def _try_to_lock(file: FileIO, *, shared: bool) -> bool:
    import fcntl  # Windows lacks it

    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
