"""The ledger of units. It asks the kernel who has one, so frozen and orphaned holders count too."""

import fcntl
import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# The variable that names the ledger's folder.
FOLDER = "CHAOS_UNITS"

_PROGRAM = ["sleep", "20"]


@contextmanager
def using(unit: str) -> Iterator[None]:
    """Note it if the unit has another holder, or a program that an earlier holder started."""
    with Path(os.environ[FOLDER], f"{unit}.holders").open("a") as holders:
        if not _lock(holders):
            print("held twice", file=holders, flush=True)
        for path in Path(os.environ[FOLDER]).glob(f"{unit}.*.program"):
            with suppress(FileNotFoundError), path.open() as file:
                if _lock(file):
                    path.unlink()
                else:
                    path.rename(path.with_suffix(".outlived"))
        yield


def start_program(unit: str) -> subprocess.Popen[bytes]:
    """Start a program in a session of its own. It keeps a file locked for as long as it lives."""
    with Path(os.environ[FOLDER], f"{unit}.{uuid.uuid4().hex}.program").open("w") as file:
        _lock(file)
        return subprocess.Popen(_PROGRAM, stdout=file, env={}, start_new_session=True)


def count(folder: Path) -> dict[str, int]:
    holders = [path.read_text() for path in folder.glob("*.holders")]
    return {
        "units held twice": "".join(holders).count("\n"),
        "programs that outlived their unit": len(list(folder.glob("*.outlived"))),
    }


def _lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
