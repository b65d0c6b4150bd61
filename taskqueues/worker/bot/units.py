"""A lock for each of a worker's named units, which a run holds for as long as it really lasts.

The worker's main process can lose sight of a run that has not stopped: it was told to end, or it
has outlived a worker that was killed. The kernel frees its locks only when its process is gone.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

_PAUSE = 0.02


def lock_path(*identity: object) -> str:
    folder = Path(tempfile.gettempdir(), f"taskqueues-units-{os.getuid()}")
    return str(folder / hashlib.sha256(repr(identity).encode()).hexdigest()[:32])


def is_held(path: str) -> bool:
    with _opened(path) as file:
        return not _try_to_lock(file)


@contextmanager
def holding(paths: Iterable[str]) -> Iterator[None]:
    with ExitStack() as held:
        for path in sorted(paths):
            file = held.enter_context(_opened(path))
            while not _try_to_lock(file):  # a blocking call would stop a gevent pool's other jobs
                time.sleep(_PAUSE)
        yield


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    import fcntl  # Windows lacks it, and can still be a producer

    Path(path).parent.mkdir(0o700, exist_ok=True)
    with Path(path).open("ab") as file:
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a process that the task has forked has the file too


def _try_to_lock(file: IO[bytes]) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
