"""Making sure that each unit, such as a GPU or a phone, is used by one job at a time.

Each unit has a lock file, which the job's process keeps locked. The kernel releases the lock only
when that process closes it or dies, so the unit stays taken even if the process outlives its
worker.

A job that is killed can also leave subprocesses behind that still use the unit. So each job writes
its *mark* (`worker/programs.py`) into the file, and clears it when it ends normally. If the next
job finds a mark there, it kills the processes with that mark before it starts.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

from taskqueues.blocking import sleep
from taskqueues.db.forks import reset_after_fork
from taskqueues.worker import programs

_PAUSE = 0.02


def lock_path(*identity: object) -> str:
    folder = Path(tempfile.gettempdir(), f"taskqueues-units-{os.getuid()}")
    return str(folder / hashlib.sha256(repr(identity).encode()).hexdigest()[:32])


def is_held(path: str) -> bool:
    with _opened(path) as file:
        return not _try_to_lock(file)


@contextmanager
def holding(paths: Iterable[str], mark: int) -> Iterator[None]:
    """Lock the units for this block, and first kill what their last job has left running."""
    with ExitStack() as held:
        files = [held.enter_context(_opened(path)) for path in sorted(paths)]
        for file in files:
            while not _try_to_lock(file):  # a blocking call would stop a gevent pool's other jobs
                sleep(_PAUSE)
            file.seek(0)
            if (left := file.read()).isdigit():
                while not programs.kill(int(left)):
                    sleep(_PAUSE)
            file.truncate(0)
            file.write(b"%d" % mark)
        yield
        for file in files:
            file.truncate(0)


@contextmanager
def _opened(path: str) -> Iterator[FileIO]:
    Path(path).parent.mkdir(0o700, exist_ok=True)
    with _LockFile(path, "a+") as file:
        reset_after_fork(file)
        yield file


class _LockFile(FileIO):
    def after_fork(self) -> None:
        """Close the child's copy, or the child would keep the unit locked after its parent died."""
        self.close()


def _try_to_lock(file: FileIO) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
