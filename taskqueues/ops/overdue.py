"""Finding jobs that have run far longer than usual, or have waited long for an event."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.display import counted, duration, precise_duration
from taskqueues.model.histogram import Histogram
from taskqueues.model.parsing.durations import DAY
from taskqueues.settings import Settings
from taskqueues.store.queries import overdue
from taskqueues.store.stats import read
from taskqueues.store.stats.read import Period

_FACTOR, _SHORTEST_SECONDS = 5, 30
_FEWEST_ATTEMPTS = 3


class LongRuns(NamedTuple):
    """The jobs of one task that have run for over `over_seconds`."""

    task: str
    jobs: int
    over_seconds: float
    # The time that the task's runs rarely exceed, or None if it has had too few.
    usual_seconds: float | None
    # The job that has run longest.
    id: str
    worker: str
    seconds: float

    def __str__(self) -> str:
        usual = self.usual_seconds is not None and precise_duration(self.usual_seconds)
        return (
            f"The job {self.id} of {self.task} has run on {self.worker} "
            f"for {duration(self.seconds)}"
            + (f", and that task's runs rarely take over {usual}." if usual else ".")
            + _and_others(self.jobs, f"run for over {duration(self.over_seconds)}")
        )


class LongWaits(NamedTuple):
    """The jobs that have waited for one event for over `over_seconds`."""

    event: str
    jobs: int
    over_seconds: float
    # The job that has waited longest.
    id: str
    seconds: float

    def __str__(self) -> str:
        return (
            f"The job {self.id} has waited {duration(self.seconds)} for the event {self.event!r}."
            + _and_others(self.jobs, f"waited for it for over {duration(self.over_seconds)}")
        )


def long_runs(
    sql: Sql, settings: Settings, now: datetime, job_id: str | None = None
) -> list[LongRuns]:
    """Return the tasks that have such jobs, the worst first. With `job_id`, look only at that."""
    running = overdue.running_over(sql, _SHORTEST_SECONDS, job_id)
    usual, found = _usual_seconds(sql, now, {each.task for each in running}), []
    for task, longest, worker, seconds in running:
        over = max(_FACTOR * usual[task], _SHORTEST_SECONDS) if task in usual else None
        if (over := over or settings.overdue_seconds) and seconds[0] > over:
            jobs = sum(each > over for each in seconds)
            found.append(LongRuns(task, jobs, over, usual.get(task), longest, worker, seconds[0]))
    return sorted(found, key=lambda each: -each.seconds / each.over_seconds)


def long_waits(sql: Sql, settings: Settings, job_id: str | None = None) -> list[LongWaits]:
    """Return the events for which such jobs wait, the worst first."""
    over = settings.overdue_seconds
    found = overdue.waiting_over(sql, over, job_id) if over else []
    return [LongWaits(each.event, each.jobs, over, each.id, each.seconds) for each in found]


def _usual_seconds(sql: Sql, now: datetime, tasks: Collection[str]) -> dict[str, float]:
    found = read.by_name(sql, "task", Period.of(now, 30 * DAY), tasks) if tasks else {}
    known = {task: its.runs for task, its in found.items() if its.runs.count >= _FEWEST_ATTEMPTS}
    return {task: _rarely_exceeded(runs) for task, runs in known.items()}


def _rarely_exceeded(runs: Histogram) -> float:
    """Leave out the longest thousandth, and at least two runs, which may have hung themselves.

    A lower percentile would miss the one long attempt of a function that has many short ones.
    """
    left_out = max(runs.count // 1000, _FEWEST_ATTEMPTS - 1)
    return runs.percentile(100 * (runs.count - left_out - 0.5) / runs.count) or 0


def _and_others(jobs: int, what: str) -> str:
    return f" In all, {counted(jobs, 'job')} have {what}." if jobs > 1 else ""
