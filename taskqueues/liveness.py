"""The file in which a worker says whether it is stuck, and `taskqueues alive`, which reads it.

A liveness probe runs that command every few seconds, so this module imports little.
"""

import json
import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

NEEDS_ATTENTION = 3


def own_file() -> Path | None:
    """Return where this worker keeps its file, or None if there is no temporary folder."""
    with suppress(FileNotFoundError):
        return Path(tempfile.gettempdir(), f"{_prefix()}{os.getpid()}")
    return None


def write(path: Path, node: str, trouble: str | None, good_for: float, marks: list[int]) -> None:
    """The worker counts as frozen if the file's time is not updated within `good_for` seconds.

    `marks` are those of its running jobs' programs. See `worker/programs.py`.
    """
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump({"node": node, "trouble": trouble, "good_for": good_for, "marks": marks}, file)
    Path(file.name).replace(path)


def take_marks_of_dead_workers() -> list[int]:
    """Remove the files of this user's workers that have been killed, and return their marks."""
    marks: list[int] = []
    for path in _files(of_live_workers=False):
        with suppress(OSError, ValueError, LookupError):
            if not hasattr(os, "geteuid") or path.lstat().st_uid == os.geteuid():
                said = path.read_text()
                path.unlink()
                marks += json.loads(said)["marks"]
    return marks


def check() -> int:
    """Print how this user's workers on this host are doing, and return the exit status."""
    found = []
    for path in _files(of_live_workers=True):
        with suppress(OSError, ValueError):  # it is another user's, or its worker has just exited
            found.append(_read(path))
    for node, trouble in found:
        print(f"{node} {trouble or 'is alive'}.")
    if not found:
        print("No worker of this user is running on this host.")
    return 0 if found and not any(trouble for _, trouble in found) else NEEDS_ATTENTION


def _files(*, of_live_workers: bool) -> list[Path]:
    paths = sorted(Path(tempfile.gettempdir()).glob(f"{_prefix()}*"))
    pids = {path: path.name.removeprefix(_prefix()) for path in paths}
    return [
        path
        for path, pid in pids.items()
        if pid.isdecimal() and psutil.pid_exists(int(pid)) == of_live_workers
    ]


def _read(path: Path) -> tuple[str, str | None]:
    status = path.lstat()
    if hasattr(os, "geteuid") and os.geteuid() not in (0, status.st_uid):
        raise PermissionError(path)
    said, age = json.loads(path.read_text()), time.time() - status.st_mtime
    frozen = f"has been frozen for {age:.0f} seconds" if age > said["good_for"] else None
    return said["node"], frozen or said["trouble"]


def _prefix() -> str:
    # Containers can share a temporary folder, and each of their workers is PID 1.
    return f"taskqueues-worker-{socket.gethostname()}-"
