"""Which pool a queue counts under, in the history and the metrics."""

from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.routes import GarbledRoute, is_routed, needs_of
from taskqueues.model.dimensions import Normalised
from taskqueues.model.display import spelled
from taskqueues.store.dispatch.queues import samples
from taskqueues.store.stats.record import OTHER, Place

_DIMENSIONS = text("SELECT name, dimensions FROM taskqueues.queues WHERE name = ANY(:names)")


def pool_of(queue: str, dimensions: Normalised | None) -> str:
    if dimensions is None:
        return f"queue:{queue}"
    return dimensions.get("pool", ["id:*"])[0]


def describe(sql: Sql, queues: Collection[str]) -> dict[str, Place]:
    """Return each queue's place. A queue with dimensions that has been tidied away has no pool."""
    routed = list(filter(is_routed, queues))
    found = sql.mapping(dict[str, Normalised], _DIMENSIONS, names=routed)
    for job in samples(sql, [name for name in routed if name not in found]):
        with suppress(GarbledRoute):
            found[job.queue] = needs_of(job.plan, job.slice).dimensions
    places = {name: Place(pool_of(name, its), spelled(its)) for name, its in found.items()}
    plain = {name: Place(pool_of(name, None), None) for name in queues if not is_routed(name)}
    return dict.fromkeys(routed, Place(OTHER, None)) | places | plain
