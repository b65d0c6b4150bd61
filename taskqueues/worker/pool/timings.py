"""How long a pool process expects each task to take, which decides how many jobs it takes."""

import math

from taskqueues.model.batching import SET_MILLISECONDS

# Timings fade over this many seconds of the task's own work, so one long job outweighs many short.
_MEMORY_SECONDS = 0.2
_LONGEST_COUNTED = 1


class TaskTimings:
    def __init__(self) -> None:
        # For each task: its recent successes, and the seconds that its recent jobs have taken.
        self._recent: dict[str, tuple[float, float]] = {}

    def note(self, task: str, seconds: float, *, succeeded: bool) -> None:
        """Count a job. A failure takes time and proves nothing, since a long task can fail fast."""
        seconds = min(seconds, _LONGEST_COUNTED)
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        successes, total = self._recent.get(task, (0, 0))
        self._recent[task] = successes * kept + int(succeeded), total * kept + seconds

    def milliseconds(self, task: str) -> float:
        """Return the time to allow for one job.

        A task that has succeeded only n times gets at least 1/n of a set. So its sets start with
        one job, and at most double each time.
        """
        successes, total = self._recent.get(task, (0, 0))
        return max(total * 1000, SET_MILLISECONDS) / max(successes, 1)
