"""Packs, which are messages that name many jobs, and batches, which a function takes at once."""

from typing import NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import to_seconds
from taskqueues.model.text import show

MOST_JOBS = 500
# A pack is sized to take this long.
PACK_SECONDS = 0.02
# It begins no job after this long, and is cut when one of its jobs has run for this long.
OVERRUN_SECONDS = 0.05
# A worker's report of a task's size of pack stands for this long.
REPORT_SECONDS = 30
# Its jobs are then lost, and so sent again one by one. Only the job at fault fails.
BATCH_OVERRAN = "its batch overran the time limit"

_LONGEST_WAIT = 600


class Batching(NamedTuple):
    """What `@app.batch_task` was given."""

    size: int
    wait: float

    @classmethod
    def checked(cls, size: object, wait: object) -> "Batching":
        return cls(check_size(size, "size"), to_seconds(wait, "wait", most=_LONGEST_WAIT))


def check_size(size: object, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, int) or not 1 <= size <= MOST_JOBS:
        raise TaskQueuesError(f"{what} is {show(size)}; give 1 to {MOST_JOBS}")
    return size


def batching_of(task: object) -> Batching | None:
    return getattr(task, "taskqueues_batching", None)


def size_after(begun: int) -> int:
    """Return the size for the rest of a pack that overran when it had begun this many jobs."""
    return max(int(begun * PACK_SECONDS / OVERRUN_SECONDS), 1)
