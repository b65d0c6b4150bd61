"""The limits on taking several jobs at once.

A *set* is the jobs that a worker claims together. It runs them one after another, and commits them
together. A *batch* is a set for which a batch task's function is called only once.
"""

from typing import NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import to_seconds
from taskqueues.model.text import show

MOST_JOBS = 500
# A set takes no further job once its payloads have reached this size.
MOST_BYTES = 2**20
# A worker takes as many jobs as it expects to run in this time.
SET_MILLISECONDS = 20
# About the milliseconds that a set's own claim and commit take.
SET_OVERHEAD = 1
# If one job of a set runs for this long, the set is *cut*: the worker commits the jobs before that
# one, and returns those after it to their queue.
CUT_SECONDS = 0.05
# A job that has not begun this long after its claim is returned to its queue.
LATEST_START_SECONDS = 0.1

# A batch's jobs are then lost, and so sent again one by one. Only the job at fault fails.
BATCH_OVERRAN = "its batch overran the time limit"
# The first line of a batch's log, if its jobs have different tags. The gateway hides such a log.
SHARED_LOG = "This is the log of a batch whose jobs have different tags.\n"

# A job whose attempts have been lost so many times in a row may be the one that kills its process.
SUSPECT_LOSSES = 2
_SUSPECTS_AT_ONCE = 32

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


def places_for(losses: int, limit: int) -> int:
    """Return how many of an asyncio pool's places a job takes up, after so many lost attempts.

    One crash loses all of the pool's jobs. Running each of them alone would take too long, so the
    suspects first run in small groups. Only a job that is lost again then gets the whole pool.
    """
    if losses < SUSPECT_LOSSES:
        return 1
    return limit if losses > SUSPECT_LOSSES else max(limit // _SUSPECTS_AT_ONCE, 1)
