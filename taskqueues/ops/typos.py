"""Warnings for a pause or an override that applies to no job, and so may have a typo.

They are not refusals, because an operator may want to limit a tenant before its first job.
"""

from collections.abc import Collection

from taskqueues.db.sql import Sql
from taskqueues.matching.report import FleetReport
from taskqueues.model.display import pairs_of
from taskqueues.model.near_miss import nearest
from taskqueues.model.text import show
from taskqueues.store.flow_control import flows, rules
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.flow_control.rules import StoredLimit
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter


def key_warning(sql: Sql, limit: StoredLimit, key: str | None) -> str | None:
    name, per = limit.declared.name, limit.declared.per
    if not (key and per):
        return None
    waiting = (bucket for each in flows.gated(sql) for bucket in flows.read(each.flow).buckets)
    busy = {x.key for x in (*waiting, *rules.permits_held(sql)) if x.name == name and x.key}
    if key in busy:
        return None
    # An old job with the same typo, or a job of some other task, must not silence the warning.
    for twin in sorted(each for each in busy if each.casefold() == key.casefold()):
        return f"No job under this limit has the key {show(key)} now; did you mean {show(twin)}?"
    if _any_job(sql, Filter(tags={per: key})):
        return None
    typed = key.removeprefix(f"{per}=")
    meant = nearest(typed, busy) or _nearest_value(search.names_in_use(sql)["tags"], per, typed)
    return _warning(f"No job has the key {show(key)} yet", meant)


def pause_warning(sql: Sql, fleet: FleetReport, pause: Pause) -> str | None:
    for tag, value in (pause.tags or {}).items():
        if not _any_job(sql, Filter(tags={tag: value})):
            known = search.names_in_use(sql)["tags"]
            other = _nearest_value(known, tag, value)
            is_known_tag = any(each.startswith(f"{tag}=") for each in known)
            meant = other and f"{tag}={other}" if is_known_tag else nearest(f"{tag}={value}", known)
            return _warning(f"No job has the tag {show(f'{tag}={value}')} yet", meant)
    if pause.queue and not _any_job(sql, Filter(queue=pause.queue)):
        known = list(filter(None, search.names_in_use(sql)["queue"]))
        if pause.queue not in known:
            meant = nearest(pause.queue, known)
            return _warning(f"No job has the queue {show(pause.queue)} yet", meant)
    if pause.dimensions:
        needed = {pair for queue in fleet.queues() for pair in pairs_of(queue.dimensions)}
        for pair in (each for each in pairs_of(pause.dimensions) if each not in needed):
            return _warning(f"No job needs {show(pair)} yet", nearest(pair, needed))
    return None


def _any_job(sql: Sql, which: Filter) -> bool:
    return bool(search.find(sql, which, 1, matches=0))


def _nearest_value(pairs: Collection[str], tag: str, typed: str) -> str | None:
    """Compare only the values. With the tag's name in front, any two short ones would be close."""
    prefix = f"{tag}="
    return nearest(typed, (each.removeprefix(prefix) for each in pairs if each.startswith(prefix)))


def _warning(fact: str, meant: str | None) -> str:
    return f"{fact}; did you mean {show(meant)}?" if meant else f"{fact}."
