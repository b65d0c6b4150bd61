"""What the list of jobs says beside each job: its times, and what it waits for."""

from collections.abc import Collection
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.saved import EVENT, Kind, own_name
from taskqueues.store.flow_control import flows
from taskqueues.store.queries import timings

_MOST_NAMED = 3


class Listed(NamedTuple):
    waited_seconds: float | None = None
    ran_seconds: float | None = None
    waits_for: str | None = None
    # The names of all the events that would wake the job.
    events: tuple[str, ...] = ()


def listed(sql: Sql, ids: Collection[str]) -> dict[str, Listed]:
    found = dict.fromkeys(ids, Listed())
    for job_id, times in timings.latest(sql, ids).items():
        found[job_id] = Listed(times.waited_seconds, times.ran_seconds)
    for job in timings.waiting(sql, ids):
        events = _events(job) if job.is_delayed else ()
        found[job.id] = found[job.id]._replace(waits_for=_waits_for(job), events=events)
    return found


def _events(job: timings.Waiting) -> tuple[str, ...]:
    return tuple(each.removeprefix(EVENT) for each in job.targets if each.startswith(EVENT))


def _waits_for(job: timings.Waiting) -> str:
    """Name the wait from the job's own rows. `explain` also looks at the workers, and says more."""
    if job.is_delayed:
        waits = [f"event {name}" for name in _events(job)]
        for kind, name in job.open_parts:
            if kind in (Kind.CALL, Kind.SLEEP, Kind.FIRST):
                waits.append(f"{kind} {own_name(name)}")
        if len(waits) > _MOST_NAMED:
            waits[_MOST_NAMED:] = [f"{len(waits) - _MOST_NAMED:,} more"]
        return ", ".join(waits) or ("a retry" if job.has_failed else "its due time")
    flow = flows.read(job.flow)
    if flow.pause_id:
        return "the end of a pause"
    if job.is_gathering:
        return "its batch to fill"
    return " or ".join([*(f"limit {bucket.name}" for bucket in flow.buckets), "a worker"])
