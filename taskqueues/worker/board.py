"""Timing a task without the library's own waits, so that its time limits count only its own time.

The pool process runs the stopwatch, and the main process enforces the limits. So each pool process
keeps its reading in a file that the main process has made, at a place of its own.
"""

import os
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

# The delivery's token, the seconds counted so far, and since when it has run, or 0 if it stands.
_READING = struct.Struct("36sdd")
# In memory, and writable even in a container whose root is not. Pools keep their locks there.
_SHARED_MEMORY = Path("/dev/shm")


class Readings:
    """The main process's side."""

    def __init__(self) -> None:
        folder = _SHARED_MEMORY if _SHARED_MEMORY.is_dir() else None
        self._file = tempfile.NamedTemporaryFile(prefix="taskqueues-", dir=folder)  # noqa: SIM115
        self.path = self._file.name

    def seconds_used(self, token: str) -> float:
        descriptor = self._file.fileno()
        readings = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        if (place := readings.find(token.encode())) < 0:
            return 0
        _, counted, since = _READING.unpack_from(readings, place)
        return float(counted + (time.monotonic() - since if since else 0))


class Stopwatch:
    """A pool process's side. Without a `path` it keeps no reading."""

    def __init__(self, path: str | None = None, process_index: int = 0, token: str = "") -> None:
        self._path = path
        self._place = process_index * _READING.size
        self._token = token.encode()
        self._counted = self._since = 0.0

    def __enter__(self) -> None:
        """Time one job. Before and after it the reading is zero."""
        self._set(0, time.monotonic())

    def __exit__(self, *_: object) -> None:
        self._set(0, 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._since:
            yield
            return
        self._set(self._counted + time.monotonic() - self._since, 0)
        try:
            yield
        finally:
            self._set(self._counted, time.monotonic())

    def _set(self, counted: float, since: float) -> None:
        if self._path:
            self._counted, self._since = counted, since
            os.pwrite(_opened(self._path), _READING.pack(self._token, counted, since), self._place)


@cache
def _opened(path: str) -> int:
    return os.open(path, os.O_WRONLY)
