"""The series for each task, summed up from the jobs that have ended since Flower started.

Prometheus sees only the rise between two scrapes. So every series starts at zero, and has to be
scraped at zero before it rises.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.ops.labels import Labels
from taskqueues.store.lifecycle.transitions import ENDED
from taskqueues.store.queries import report

_BOUNDS = (0.01, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0)
# Tasks with a job that ended this shortly before the start have their series from the start.
_RECENT = timedelta(minutes=15)
# The series of a task that turns up later show zero for this long. By default, Prometheus
# scrapes once a minute.
_TIME_AT_ZERO = timedelta(seconds=90)
# A job's end is stamped a moment before it is committed, and must not be read past meanwhile.
_COMMIT_TIME = timedelta(seconds=2)


@dataclass
class _Histogram:
    counts: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    def add(self, bucket: int | None, jobs: int, seconds: float | None) -> None:
        if bucket is not None and seconds is not None:
            self.counts[bucket] += jobs
            self.seconds += max(seconds, 0)

    def buckets(self) -> list[tuple[str, int]]:
        bounds = [*map(str, _BOUNDS), "+Inf"]
        counts = accumulate(self.counts[bucket] for bucket in range(len(bounds)))
        return list(zip(bounds, counts, strict=True))


@dataclass
class _Totals:
    ended: Counter[str] = field(default_factory=Counter)
    ran: _Histogram = field(default_factory=_Histogram)
    waited: _Histogram = field(default_factory=_Histogram)

    def add(self, tally: report.Tally) -> None:
        self.ended[tally.state] += tally.jobs
        self.ran.add(tally.run_bucket, tally.jobs, tally.run_seconds)
        self.waited.add(tally.wait_bucket, tally.jobs, tally.wait_seconds)


class TaskMetrics:
    def __init__(self, db: Sql, registered: Iterable[str]) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._counted_until: datetime | None = None
        self._totals = {task: _Totals() for task in registered}
        self._unregistered = Labels()
        self._at_zero_until: dict[str, datetime] = {}

    def catch_up(self) -> None:
        until = clock.now(self._db) - _COMMIT_TIME
        after = self._counted_until or until - _RECENT
        found = report.ended_between(self._db, after, until, _BOUNDS)
        with self._lock:
            for tally in found:
                known = tally.task in self._totals
                task = tally.task if known else self._unregistered.of(tally.task)
                # Counting the jobs from before the start would look like a burst of new ones.
                if self._counted_until:
                    if task not in self._totals:
                        self._at_zero_until[task] = until + _TIME_AT_ZERO
                    self._totals.setdefault(task, _Totals()).add(tally)
                else:
                    self._totals.setdefault(task, _Totals())
            self._at_zero_until = {t: end for t, end in self._at_zero_until.items() if end > until}
            self._counted_until = max(after, until)

    def collect(self) -> Iterator[Metric]:
        ended = CounterMetricFamily(
            "taskqueues_jobs_ended", "Jobs that have ended.", labels=["task", "state"]
        )
        ran = HistogramMetricFamily(
            "taskqueues_job_run_seconds", "How long ended jobs last ran.", labels=["task"]
        )
        waited = HistogramMetricFamily(
            "taskqueues_job_wait_seconds", "From due to that start.", labels=["task"]
        )
        with self._lock:
            for task, totals in self._totals.items():
                shown = _Totals() if task in self._at_zero_until else totals
                for state in ENDED:
                    ended.add_metric([task, state.value], shown.ended[state])
                ran.add_metric([task], shown.ran.buckets(), shown.ran.seconds)
                waited.add_metric([task], shown.waited.buckets(), shown.waited.seconds)
        yield from (ended, ran, waited)
