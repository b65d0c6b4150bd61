"""The `taskqueues_` series. `docs/operations.md` lists them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from taskqueues.ops.sampler import Sampler
from taskqueues.ops.snapshot import Queue, Snapshot

_Labels = tuple[str, ...]
_L = TypeVar("_L", bound=_Labels)

MAX_LABEL_VALUES = 100
OTHER = "(other)"


class Metrics(Collector):
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        # First come, first named, so that a series does not come and go with the load.
        self._pools: set[str] = set()

    def describe(self) -> list[GaugeMetricFamily]:
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        snapshot = self._sampler.latest()
        healthy = snapshot is not None and self._sampler.trouble is None
        yield _gauge("up", "Whether the last look at PostgreSQL worked.", {(): healthy})
        if snapshot and healthy:
            yield from self._by_pool(snapshot)
            yield from _of_the_whole(snapshot)

    def _by_pool(self, snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
        queues: dict[str, list[Queue]] = defaultdict(list)
        for queue in snapshot.queues:
            queues[self._label(queue.pool)].append(queue)
        bots: Counter[str] = Counter()
        for pool, count in snapshot.live_bots_by_pool.items():
            bots[self._label(pool)] += count
        series: dict[str, tuple[str, Callable[[list[Queue]], float]]] = {
            "backlog_jobs": (
                "Due jobs that have not started.",
                lambda qs: sum(q.waiting for q in qs),
            ),
            "held_jobs": (
                "Due jobs that a limit or a pause holds back.",
                lambda qs: sum(q.held for q in qs),
            ),
            "running_jobs": ("Running jobs.", lambda qs: sum(q.running for q in qs)),
            "unserved_jobs": (
                "Due jobs that no live worker can run.",
                lambda qs: sum(q.waiting for q in qs if q.stuck),
            ),
            "oldest_wait_seconds": (
                "How long the oldest due job has waited.",
                lambda qs: max((q.oldest_wait_seconds or 0 for q in qs), default=0),
            ),
        }
        pools = sorted(self._pools | queues.keys() | bots.keys())
        for name, (meaning, measure) in series.items():
            yield _gauge(name, meaning, {(p,): measure(queues[p]) for p in pools}, "pool")
        yield _gauge("live_bots", "Bots that take work.", {(p,): bots[p] for p in pools}, "pool")

    def _label(self, pool: str) -> str:
        if len(self._pools) < MAX_LABEL_VALUES:
            self._pools.add(pool)
        return pool if pool in self._pools else OTHER


def _of_the_whole(snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
    roles = {(role.name,): role.alive for role in snapshot.roles.needed("")}
    failures = {(state,): count for state, count in snapshot.failures.items()}
    crons = [(cron["name"], cron["lag_seconds"]) for cron in snapshot.crons]
    cursors = [(cursor["name"], cursor["lag_seconds"]) for cursor in snapshot.cursors]
    yield _gauge("role_processes", "Live processes of each role.", roles, "role")
    failing = len(snapshot.roles.failing_relays())
    yield _gauge("failing_relays", "Live relays of which some step fails.", {(): failing})
    yield _gauge("broker_writable", "Whether Redis takes writes.", {(): not snapshot.broker_error})
    yield _gauge("recent_failures", "Jobs that ended badly in 15 minutes.", failures, "state")
    yield _gauge(
        "relay_lag_seconds", "How overdue publishing is.", {(): snapshot.relay_lag_seconds}
    )
    yield _gauge("cron_lag_seconds", "How overdue the next tick is.", _worst(crons), "name")
    yield _gauge("cursor_lag_seconds", "The age of the period owed.", _worst(cursors), "name")
    limited = _worst([(limit.name, limit.waiting) for limit in snapshot.holds.limits])
    paused = _worst([(str(each.pause), each.waiting) for each in snapshot.holds.pauses])
    yield _gauge("limited_jobs", "Due jobs for which a limit has no room.", limited, "limit")
    yield _gauge("paused_jobs", "Due jobs that a pause holds back.", paused, "pause")


def _worst(values: list[tuple[str, float]]) -> dict[_Labels, float]:
    worst: dict[_Labels, float] = {}
    for name, value in values:
        label = (name,) if (name,) in worst or len(worst) < MAX_LABEL_VALUES else (OTHER,)
        worst[label] = max(value, worst.get(label, 0))
    return worst


def _gauge(name: str, meaning: str, values: Mapping[_L, float], *labels: str) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"taskqueues_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, float(value))
    return gauge
