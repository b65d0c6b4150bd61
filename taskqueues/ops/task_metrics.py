"""The series for each task, summed up from the jobs that have ended."""

import threading
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.ops.labels import Labels
from taskqueues.store.queries import tallies

_BOUNDS = (0.01, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0)
_FIRST_REACH = timedelta(minutes=15)
# A job's end is stamped a moment before it is committed, and must not be read past meanwhile.
_COMMIT_TIME = timedelta(seconds=2)


class _Histogram:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, int]] = Counter()
        self._sums: dict[str, float] = {}

    def add(self, task: str, bucket: int | None, jobs: int, seconds: float | None) -> None:
        if bucket is not None and seconds is not None:
            self._counts[task, bucket] += jobs
            self._sums[task] = self._sums.get(task, 0) + max(seconds, 0)

    def as_metric(self, name: str, meaning: str) -> Metric:
        metric = HistogramMetricFamily(f"taskqueues_{name}", meaning, labels=["task"])
        bounds = [*map(str, _BOUNDS), "+Inf"]
        for task, seconds in self._sums.items():
            counts = accumulate(self._counts[task, bucket] for bucket in range(len(bounds)))
            metric.add_metric([task], list(zip(bounds, counts, strict=True)), seconds)
        return metric


class TaskMetrics:
    def __init__(self, db: Sql) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._counted_until: datetime | None = None
        self._tasks = Labels()
        self._ended: Counter[tuple[str, str]] = Counter()
        self._ran, self._waited = _Histogram(), _Histogram()

    def catch_up(self) -> None:
        until = clock.now(self._db) - _COMMIT_TIME
        after = self._counted_until or until - _FIRST_REACH
        found = tallies.ended_between(self._db, after, until, _BOUNDS)
        with self._lock:
            self._counted_until = max(after, until)
            for tally in found:
                task = self._tasks.of(tally.task)
                self._ended[task, tally.state] += tally.jobs
                self._ran.add(task, tally.run_bucket, tally.jobs, tally.run_seconds)
                self._waited.add(task, tally.wait_bucket, tally.jobs, tally.wait_seconds)

    def collect(self) -> Iterator[Metric]:
        ended = CounterMetricFamily(
            "taskqueues_jobs_ended", "Jobs that have ended.", labels=["task", "state"]
        )
        with self._lock:
            for labels, jobs in self._ended.items():
                ended.add_metric(labels, jobs)
            ran = self._ran.as_metric("job_run_seconds", "How long ended jobs last ran.")
            waited = self._waited.as_metric("job_wait_seconds", "From due to that start.")
        yield from (ended, ran, waited)
