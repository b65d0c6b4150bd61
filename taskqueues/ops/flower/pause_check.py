"""Refusing a pause that would hold nothing, because a name in it is mistyped."""

from collections.abc import Collection

from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import pairs_of
from taskqueues.model.near_miss import hint
from taskqueues.model.text import show
from taskqueues.ops.flower.site import Site
from taskqueues.ops.names import find_names
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter


def check_known(site: Site, pause: Pause) -> None:
    """Any tag passes, since a tenant may be paused before its first job."""
    names = find_names(site.db, list(site.app.tasks))
    for field, name, which in (
        ("task", pause.task, Filter(task=pause.task)),
        ("queue", pause.queue, Filter(queue=pause.queue)),
    ):
        if name and name not in names[field] and not search.find(site.db, which, 1):
            raise _unknown(field, name, names[field])
    if pause.dimensions:
        # The snapshot also has the queues that no relay has registered yet.
        snapshot = site.sampler.latest()
        needs = [queue.dimensions or {} for queue in (snapshot.queues if snapshot else ())]
        known = {pair for each in needs for pair in pairs_of(each)}
        known.update(site.fleet.typed_vocabulary(), (f"id={each}" for each in site.fleet.ids()))
        for pair in pairs_of(pause.dimensions):
            if pair not in known:
                raise _unknown("dimension", pair, known)


def _unknown(field: str, name: str, known: Collection[str]) -> TaskQueuesError:
    remedy = hint(name, known, "`taskqueues pause` can pause it all the same")
    return TaskQueuesError(f"no job or worker has the {field} {show(name)}; {remedy}")
