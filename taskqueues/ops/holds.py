"""The limits and pauses, and how many jobs each holds back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from taskqueues.db.sql import Sql
from taskqueues.model.records import Lane
from taskqueues.store.flow_control import flows, pauses, rules
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.flow_control.rules import StoredLimit


@dataclass(frozen=True)
class ListedLimit:
    name: str
    concurrency: int | None
    rate: str | float | None
    burst: int | None
    per: str | None
    # The declared values of the fields that an operator has overridden.
    overridden_from: dict[str, Any]
    tasks: list[str]
    running: int
    waiting: int


@dataclass(frozen=True)
class ListedPause:
    pause: Pause
    waiting: int

    def as_row(self) -> dict[str, object]:
        return {"name": str(self.pause), **self.pause._asdict(), "waiting": self.waiting}


@dataclass(frozen=True)
class Holds:
    limits: list[ListedLimit]
    pauses: list[ListedPause]
    # A job for which two limits lack room counts behind each of them, and once here.
    by_queue: Counter[str]


def find_holds(sql: Sql, limits: Mapping[str, StoredLimit] | None = None) -> Holds:
    limits = rules.limits(sql) if limits is None else limits
    in_force = pauses.in_force(sql)
    if not limits and not in_force:
        return Holds([], [], Counter())
    allowance, running = Allowance(), rules.permits_held(sql)
    by_limit, by_pause, by_queue = Counter[str](), Counter[str](), Counter[str]()
    for queue, priority, name, jobs in flows.gated(sql):
        flow = flows.read(name)
        exhausted = allowance.exhausted(Lane(queue, priority), flow.buckets)
        by_limit.update({bucket.name: jobs for bucket in exhausted})
        by_pause[flow.pause_id or ""] += jobs
        if exhausted or flow.pause_id in in_force:
            by_queue[queue] += jobs
    return Holds(
        [
            ListedLimit(
                **asdict(limit.in_force),
                overridden_from={key: getattr(limit.declared, key) for key in limit.overrides},
                tasks=limit.tasks,
                running=running.get(name, 0),
                waiting=by_limit[name],
            )
            for name, limit in sorted(limits.items())
        ],
        [ListedPause(pause, by_pause[pause.id]) for pause in in_force.values()],
        by_queue,
    )
