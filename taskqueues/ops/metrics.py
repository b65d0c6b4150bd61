"""The Prometheus metrics, whose names start with `taskqueues_`. `docs/metrics.md` lists them."""

import operator
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import accumulate
from typing import TypeVar

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.model.display import spelled
from taskqueues.ops.sampler import Sampler
from taskqueues.ops.snapshot import Queue, Snapshot
from taskqueues.ops.suggest import Commands
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.lifecycle.transitions import ENDED
from taskqueues.store.queries import report

MAX_LABEL_VALUES = 100
OTHER = "(other)"

_BOUNDS = (0.01, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0)
# When Flower starts, it creates series for every task that had a job end within this time.
_RECENT = timedelta(minutes=15)
# A task that first appears later reports zero for this long, so that Prometheus scrapes the zero
# before the first increase. By default it scrapes once a minute.
_TIME_AT_ZERO = timedelta(seconds=90)
# A job's end time is set shortly before its transaction commits. We only count up to this long ago,
# or we could move past a job that is not visible yet and never count it.
_COMMIT_TIME = timedelta(seconds=2)

_EXCEPTION = re.compile(r"^(?:\w+\.)*([A-Za-z]{0,40}(?:Error|Exception|Exceeded))(?=:|$)")

_Labels = tuple[str, ...]
_L = TypeVar("_L", bound=_Labels)

_QUEUE_GAUGES: dict[str, tuple[str, Callable[[list[Queue]], float]]] = {
    "backlog_jobs": ("Due jobs that have not started.", lambda qs: sum(q.waiting for q in qs)),
    "held_jobs": ("Due jobs that a limit or a pause holds.", lambda qs: sum(q.held for q in qs)),
    "running_jobs": ("Running jobs.", lambda qs: sum(q.running for q in qs)),
    "needed_places": (
        "How many jobs should run at once, by their run times.",
        lambda qs: sum(q.places_needed for q in qs),
    ),
    "unserved_jobs": (
        "Due jobs that no live worker can run.",
        lambda qs: sum(q.waiting for q in qs if q.stuck),
    ),
    "oldest_wait_seconds": (
        "How long the oldest due job has waited.",
        lambda qs: max((q.oldest_wait_seconds or 0 for q in qs), default=0),
    ),
}


class LabelLimiter:
    """Caps the number of distinct values of a label. Values beyond the cap become `OTHER`.

    The first values seen keep their names. If we kept the busiest ones instead, series would appear
    and disappear as the load changed.
    """

    def __init__(self) -> None:
        self.named: set[str] = set()

    def of(self, value: str) -> str:
        if len(self.named) < MAX_LABEL_VALUES:
            self.named.add(value)
        return value if value in self.named else OTHER

    def keep_only(self, values: Iterable[str]) -> None:
        self.named.intersection_update(values)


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
    """Counters and histograms per task, of the jobs that have ended since Flower started.

    Prometheus only sees the increase between two scrapes. So every series starts at zero, and has
    to be scraped at zero before it rises.
    """

    def __init__(self, db: Sql, registered: Iterable[str]) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._counted_until: datetime | None = None
        self._totals = {task: _Totals() for task in registered}
        self._unregistered = LabelLimiter()
        self._at_zero_until: dict[str, datetime] = {}

    def catch_up(self) -> None:
        """Add the jobs that have ended since the last call to the totals."""
        until = clock.now(self._db) - _COMMIT_TIME
        after = self._counted_until or until - _RECENT
        found = report.ended_between(self._db, after, until, _BOUNDS)
        with self._lock:
            for tally in found:
                known = tally.task in self._totals
                task = tally.task if known else self._unregistered.of(tally.task)
                # The first call only creates the series. Counting jobs that ended before Flower
                # started would look like a sudden burst.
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
            "taskqueues_job_run_seconds", "How long ended jobs ran in all.", labels=["task"]
        )
        waited = HistogramMetricFamily(
            "taskqueues_job_wait_seconds", "From due to the last start.", labels=["task"]
        )
        with self._lock:
            for task, totals in self._totals.items():
                shown = _Totals() if task in self._at_zero_until else totals
                for state in ENDED:
                    ended.add_metric([task, state.value], shown.ended[state])
                ran.add_metric([task], shown.ran.buckets(), shown.ran.seconds)
                waited.add_metric([task], shown.waited.buckets(), shown.waited.seconds)
        yield from (ended, ran, waited)


class Metrics(Collector):
    """The collector that Prometheus scrapes. It exports the sampler's latest snapshot."""

    def __init__(self, sampler: Sampler, task_metrics: TaskMetrics, stuck_seconds: float) -> None:
        self._sampler = sampler
        self._task_metrics = task_metrics
        self._stuck_seconds = stuck_seconds
        self._pools, self._needs = LabelLimiter(), LabelLimiter()

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        snapshot = self._sampler.latest()
        # If PostgreSQL freezes or a lock blocks the sampler, no error is raised. Without this check
        # we would keep exporting the last snapshot as if it were current.
        began = self._sampler.busy_since
        stuck = began is not None and time.monotonic() - began > self._stuck_seconds
        healthy = snapshot is not None and self._sampler.trouble is None and not stuck
        yield _gauge("up", "Whether the last look at PostgreSQL worked.", {(): healthy})
        if snapshot and healthy:
            yield from self._by_pool(snapshot)
            yield from self._by_needs(snapshot)
            yield from _system_gauges(snapshot)
            yield from self._task_metrics.collect()

    def _by_pool(self, snapshot: Snapshot) -> Iterator[Metric]:
        queues: dict[str, list[Queue]] = defaultdict(list)
        for queue in snapshot.queues:
            queues[self._pools.of(queue.pool)].append(queue)
        bots: Counter[str] = Counter()
        for pool, count in snapshot.live_bots_by_pool.items():
            bots[self._pools.of(pool)] += count
        pools = sorted(self._pools.named | queues.keys() | bots.keys())
        for name, (meaning, measure) in _QUEUE_GAUGES.items():
            yield _gauge(name, meaning, {(p,): measure(queues[p]) for p in pools}, "pool")
        yield _gauge("live_bots", "Bots that take work.", {(p,): bots[p] for p in pools}, "pool")

    def _by_needs(self, snapshot: Snapshot) -> Iterator[Metric]:
        """Yield gauges for each set of dimensions.

        When an idle queue is removed, its label value stops counting towards the cap.
        """
        routed = [(spelled(q.dimensions), q) for q in snapshot.queues if q.dimensions]
        self._needs.keep_only(needs for needs, _ in routed)
        queues: dict[tuple[str], list[Queue]] = defaultdict(list)
        for needs, queue in routed:
            if queue.waiting or queue.running or needs in self._needs.named:
                queues[self._needs.of(needs),].append(queue)
        for name in ("backlog_jobs", "held_jobs", "running_jobs", "needed_places"):
            meaning, measure = _QUEUE_GAUGES[name]
            values = {label: measure(each) for label, each in queues.items()}
            yield _gauge(f"queue_{name}", meaning, values, "dimensions")


def _system_gauges(snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
    roles = {(role.name,): role.alive for role in snapshot.roles.needed(Commands())}
    failures = {(state,): count for state, count in snapshot.failures.items()}
    crons = [(cron["name"], cron["lag_seconds"]) for cron in snapshot.crons]
    cursors = [(cursor["name"], cursor["lag_seconds"]) for cursor in snapshot.cursors]
    yield _gauge("role_processes", "Live processes of each role.", roles, "role")
    failing = len(snapshot.roles.failing_relays())
    yield _gauge("failing_relays", "Live relays of which some step fails.", {(): failing})
    stuck = len(snapshot.roles.stuck_workers())
    yield _gauge("stuck_workers", "Live workers that report being stuck.", {(): stuck})
    long_runs = _sum_by_name([(each.task, each.jobs) for each in snapshot.long_runs])
    yield _gauge("long_running_jobs", "Jobs that run far longer than usual.", long_runs, "task")
    # An event's name often holds an id, so it is no label.
    long_waits = {(): sum(each.jobs for each in snapshot.long_waits)}
    yield _gauge("long_waiting_jobs", "Jobs that have waited long for an event.", long_waits)
    yield _gauge("broker_writable", "Whether Redis takes writes.", {(): not snapshot.broker_error})
    yield _gauge("recent_failures", "Jobs that ended badly in 15 minutes.", failures, "state")
    yield _gauge(
        "relay_lag_seconds", "How overdue publishing is.", {(): snapshot.relay_lag_seconds}
    )
    yield _gauge("cron_lag_seconds", "How overdue the next tick is.", _max_by_name(crons), "name")
    yield _gauge("cursor_lag_seconds", "The age of the period owed.", _max_by_name(cursors), "name")
    yield _on_probation(snapshot)
    totals = _max_by_name(list(snapshot.resources.items()))
    in_use = dict.fromkeys(totals, 0.0) | _max_by_name(list(snapshot.resources_in_use.items()))
    yield _gauge("resource_capacity", "How much the live bots have.", totals, "resource")
    yield _gauge("resource_in_use", "How much running jobs hold.", in_use, "resource")
    limited = _max_by_name([(limit.name, limit.waiting) for limit in snapshot.flow_control.limits])
    paused = _sum_by_name(
        [(_without_tag_values(each.pause), each.waiting) for each in snapshot.flow_control.pauses]
    )
    yield _gauge("limited_jobs", "Due jobs for which a limit has no room.", limited, "limit")
    yield _gauge("paused_jobs", "Due jobs that a pause holds back.", paused, "pause")
    left = _max_by_name(
        [(limit.name, limit.paused_seconds or 0) for limit in snapshot.flow_control.limits]
    )
    keys = _max_by_name([(limit.name, limit.paused_keys) for limit in snapshot.flow_control.limits])
    yield _gauge("limit_pause_seconds", "The time left of a limit's pause.", left, "limit")
    yield _gauge("limit_paused_keys", "Keys of a limit that are paused.", keys, "limit")


def _on_probation(snapshot: Snapshot) -> GaugeMetricFamily:
    """Return the gauge of bots and units on probation.

    Many people can read a Prometheus, so the `error` label has only an exception's name. A remote
    worker's error can be any text.
    """
    found = [each for each in snapshot.out_of_service if each.is_on_probation]
    values = Counter(
        (each.bot, each.device or "", "".join(_EXCEPTION.findall(each.reason)))
        if number < MAX_LABEL_VALUES
        else (OTHER, "", "")
        for number, each in enumerate(found)
    )
    return _gauge("on_probation", "Bots and units on probation.", values, "bot", "device", "error")


def _without_tag_values(pause: Pause) -> str:
    """Tags often name customers, and many people can read a Prometheus."""
    return str(pause._replace(tags=pause.tags and dict.fromkeys(pause.tags, "*")))


def _by_name(
    merge: Callable[[float, float], float], values: Sequence[tuple[str, float]]
) -> dict[_Labels, float]:
    """Merge the values of each name. Names beyond the label cap are merged as `OTHER`."""
    merged: dict[_Labels, float] = {}
    for name, value in values:
        label = (name,) if (name,) in merged or len(merged) < MAX_LABEL_VALUES else (OTHER,)
        merged[label] = merge(value, merged.get(label, 0))
    return merged


_max_by_name, _sum_by_name = partial(_by_name, max), partial(_by_name, operator.add)


def _gauge(name: str, meaning: str, values: Mapping[_L, float], *labels: str) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"taskqueues_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, float(value))
    return gauge
