"""A lock file for each unit, such as a GPU or a phone, which its holder's process keeps locked.

The kernel frees the lock only once that process is gone, even if it outlives its worker. The file
has the holder's mark until its run ends well. So the next holder knows which programs a killed run
may have left on the unit.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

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
    with ExitStack() as held:
        files = [held.enter_context(_opened(path)) for path in sorted(paths)]
        for file in files:
            while not _try_to_lock(file):  # a blocking call would stop a gevent pool's other jobs
                time.sleep(_PAUSE)
            file.seek(0)
            if (left := file.read()).isdigit():
                while not programs.kill(int(left)):
                    time.sleep(_PAUSE)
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
        """A forked helper would otherwise keep the unit locked once its parent has died."""
        self.close()


def _try_to_lock(file: FileIO) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
