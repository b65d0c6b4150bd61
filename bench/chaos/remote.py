"""The ledger of remote jobs, which have no session.

Each run notes its start in a file, and returns who ran it and when. A local step after it commits
that result as the job's effect.
"""

import os
from collections import defaultdict
from pathlib import Path

from sqlalchemy import Connection, text

from bench.chaos import units

LEDGER = "CREATE TABLE chaos_results (label text, attempt int)"
RESULT = text("""
    WITH noted AS (INSERT INTO chaos_results VALUES (:label, :attempt))
    INSERT INTO chaos_effects VALUES (:label, :worker, :job_id, to_timestamp(:at))
""")

_RESULTS = text("SELECT label, attempt FROM chaos_results")
_STARTS = "remote.starts"


def note_start(label: str, attempt: int) -> None:
    with Path(os.environ[units.FOLDER], _STARTS).open("a") as file:
        file.write(f"{label} {attempt}\n")


def count(connection: Connection, folder: Path) -> dict[str, int]:
    """A job may run again, but each attempt runs once, and only the last one's result counts."""
    starts = _starts(folder)
    results = connection.execute(_RESULTS).all()
    return {
        "doubled": sum(len(each) > len(set(each)) for each in starts.values()),
        "stale results": sum(n != max(starts[label], default=0) for label, n in results),
    }


def summary(folder: Path) -> str:
    runs = [len(each) for each in _starts(folder).values()]
    return f"{len(runs):,} jobs ran on remote workers, in {sum(runs):,} runs"


def _starts(folder: Path) -> dict[str, list[int]]:
    starts = defaultdict(list)
    (path := folder / _STARTS).touch()
    for label, attempt in map(str.split, path.read_text().splitlines()):
        starts[label].append(int(attempt))
    return starts
