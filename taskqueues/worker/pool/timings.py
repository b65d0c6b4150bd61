"""Timing each task in each queue, to tell the relays how many of its jobs make a pack."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from taskqueues.model.batching import PACK_SECONDS, REPORT_SECONDS

# Timings fade over this many seconds of the task's own work, so one long job outweighs many short.
_MEMORY_SECONDS = 0.2
_LONGEST_COUNTED = 1
# It takes this many recent successes to prove a task short.
_PROOF = 8
# A size that has changed by less than this factor is not worth a report.
_CHANGE = 1.3
_MOST_KEPT = 10_000


@dataclass
class _Pace:
    successes: float = 0
    seconds: float = 0
    reported: int = 1
    reported_at: float = -math.inf


class TaskTimings:
    def __init__(self, report: Callable[[str, str, int], None]) -> None:
        """`report` takes a task, a queue and a size, and must not block."""
        self._report = report
        self._paces: dict[tuple[str, str], _Pace] = {}

    def note(
        self, task: str, queue: str, successes: int, seconds: float, *, most: int, was_pack: bool
    ) -> None:
        """Count a delivery. Failures take time and prove nothing, as a long task can fail fast."""
        if len(self._paces) >= _MOST_KEPT:
            self._paces = {}
        pace = self._paces.setdefault((task, queue), _Pace())
        seconds = min(seconds, _LONGEST_COUNTED)
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        pace.successes = pace.successes * kept + successes
        pace.seconds = pace.seconds * kept + seconds
        size = max(min(int(PACK_SECONDS * pace.successes / (pace.seconds or 1e-6)), most), 1)
        # Jobs go alone unless somebody reports otherwise, so a long task costs no reports.
        is_news = pace.successes >= _PROOF if size > 1 else was_pack or pace.reported > 1
        is_stale = time.monotonic() - pace.reported_at > REPORT_SECONDS / 3
        if is_news and (is_stale or not 1 / _CHANGE < size / pace.reported < _CHANGE):
            pace.reported, pace.reported_at = size, time.monotonic()
            self._report(task, queue, size)
