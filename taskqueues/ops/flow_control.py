"""Reports on limits and pauses, and on how many jobs each is holding back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from taskqueues.db.sql import Sql
from taskqueues.matching import crews
from taskqueues.model.limit import overridden
from taskqueues.model.records import Lane
from taskqueues.settings import Settings
from taskqueues.store.flow_control import flows, key_limits, limit_pauses, pauses, rules
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import Bucket
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.flow_control.rooms import RoomReader
from taskqueues.store.flow_control.rules import StoredLimit


@dataclass(frozen=True)
class ListedLimit:
    name: str
    concurrency: int | None
    rate: str | float | None
    burst: int | None
    per: str | None
    across_waits: bool
    # The declared values of the fields that an operator has overridden.
    overridden_from: dict[str, Any]
    tasks: list[str]
    running: int
    waiting: int
    # If the whole limit is paused (not just one key), the time left.
    paused_seconds: float | None
    overridden_keys: int
    paused_keys: int


@dataclass(frozen=True)
class ListedKey:
    """One value of a limit's `per` tag, such as one tenant."""

    name: str
    key: str
    concurrency: int | None
    rate: str | float | None
    burst: int | None
    # For each field that this key overrides, the value that the limit as a whole has.
    overridden_from: dict[str, Any]
    running: int
    waiting: int
    paused_seconds: float | None


@dataclass(frozen=True)
class ListedPause:
    pause: Pause
    waiting: int

    def as_row(self) -> dict[str, object]:
        return {"name": str(self.pause), **self.pause._asdict(), "waiting": self.waiting}


@dataclass(frozen=True)
class FlowControlReport:
    limits: list[ListedLimit] = field(default_factory=list)
    pauses: list[ListedPause] = field(default_factory=list)
    # The number of held jobs in each queue. A job counts once here, whereas in `limits` and
    # `pauses` it counts under every limit or pause that holds it.
    by_queue: Counter[str] = field(default_factory=Counter)
    running: Mapping[Bucket, int] = field(default_factory=dict)
    waiting: Mapping[Bucket, int] = field(default_factory=dict)
    paused_seconds: Mapping[Bucket, float] = field(default_factory=dict)


def read_allowance(sql: Sql, settings: Settings) -> Allowance:
    """Read how much room each limit has, exactly as a relay does before it publishes."""
    return RoomReader(sql, partial(crews.digests, sql, settings)).read()


def read_flow_control(
    sql: Sql, settings: Settings, limits: Mapping[str, StoredLimit] | None = None
) -> FlowControlReport:
    limits = rules.limits(sql) if limits is None else limits
    in_force = pauses.in_force(sql)
    if not limits and not in_force:
        return FlowControlReport()
    allowance = read_allowance(sql, settings)
    waiting, by_pause, by_queue = Counter[Bucket](), Counter[str](), Counter[str]()
    for queue, priority, name, jobs in flows.gated(sql):
        flow = flows.read(name)
        exhausted = allowance.exhausted(Lane(queue, priority), flow)
        waiting.update(dict.fromkeys(exhausted, jobs))
        if flow.pause_id in in_force:
            by_pause[flow.pause_id] += jobs
        if exhausted or flow.pause_id in in_force:
            by_queue[queue] += jobs
    by_pause.update(pauses.also_held(sql, in_force, by_pause))

    running, paused = rules.permits_held(sql), limit_pauses.seconds_left(sql)
    running_under, waiting_for = _by_limit(running), _by_limit(waiting)
    overridden_keys = key_limits.count(sql)
    paused_keys = Counter(bucket.name for bucket in paused if bucket.key)
    listed = [
        ListedLimit(
            **asdict(limit.in_force),
            overridden_from={term: getattr(limit.declared, term) for term in limit.overrides},
            tasks=limit.tasks,
            running=running_under[name],
            waiting=waiting_for[name],
            paused_seconds=paused.get(Bucket(name, "")),
            overridden_keys=overridden_keys.get(name, 0),
            paused_keys=paused_keys[name],
        )
        for name, limit in sorted(limits.items())
    ]
    listed_pauses = [ListedPause(pause, by_pause[pause.id]) for pause in in_force.values()]
    return FlowControlReport(listed, listed_pauses, by_queue, running, waiting, paused)


def find_keys(
    sql: Sql,
    limits: Mapping[str, StoredLimit],
    flow_control: FlowControlReport,
    containing: str = "",
) -> list[ListedKey]:
    """List the keys that have waiting jobs, an override or a pause.

    Paused keys come first, and then those with the most waiting jobs.
    """
    found, piece = [], containing.casefold()
    buckets = [*flow_control.paused_seconds, *flow_control.waiting]
    for name, stored in limits.items():
        limit, overrides = stored.in_force, key_limits.read(sql, name)
        keys = {each.key for each in buckets if each.name == name and each.key}.union(overrides)
        for key in (key for key in keys if piece in key.casefold()):
            bucket, own = Bucket(name, key), overrides.get(key, {})
            terms = overridden(limit, own)
            found.append(
                ListedKey(
                    name=name,
                    key=key,
                    concurrency=terms.concurrency,
                    rate=terms.rate,
                    burst=terms.burst,
                    overridden_from={term: getattr(limit, term) for term in own},
                    running=flow_control.running.get(bucket, 0),
                    waiting=flow_control.waiting.get(bucket, 0),
                    paused_seconds=flow_control.paused_seconds.get(bucket),
                )
            )
    # An exact match comes first, so that it is not lost among the keys that merely contain the
    # text.
    return sorted(
        found,
        key=lambda x: (x.key != containing, not x.paused_seconds, -x.waiting, x.name, x.key),
    )


def _by_limit(counts: Mapping[Bucket, int]) -> Counter[str]:
    totals = Counter[str]()
    for bucket, count in counts.items():
        totals[bucket.name] += count
    return totals
