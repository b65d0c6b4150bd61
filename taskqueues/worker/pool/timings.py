"""How long a pool process expects each task to take, which decides how many jobs it takes."""

import math

from taskqueues.model.batching import SET_MILLISECONDS

# Timings fade over this many seconds of the task's own work, so one long job outweighs many short.
_MEMORY_SECONDS = 0.2
_LONGEST_COUNTED = 1


class TaskTimings:
    def __init__(self) -> None:
        # For each task: how many jobs it has had recently, and the seconds that they have taken.
        self._recent: dict[str, tuple[float, float]] = {}

    def note(self, task: str, seconds: float) -> None:
        seconds = min(seconds, _LONGEST_COUNTED)
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        jobs, total = self._recent.get(task, (0, 0))
        self._recent[task] = jobs * kept + 1, total * kept + seconds

    def milliseconds(self, task: str) -> float:
        """Return the time to allow for one job.

        A task that has run only n times gets at least 1/n of a set. So its sets start with
        one job, and at most double each time.
        """
        jobs, total = self._recent.get(task, (0, 0))
        return max(total * 1000, SET_MILLISECONDS) / max(jobs, 1)
