"""Refusing a pause that would hold nothing, because a name in it is mistyped."""

from collections.abc import Collection

from taskqueues.dashboard.site import Site
from taskqueues.errors import TaskQueuesError
from taskqueues.model.comparisons import RESOURCE
from taskqueues.model.display import pairs_of
from taskqueues.model.near_miss import hint
from taskqueues.model.text import show
from taskqueues.ops.names import find_names, near_misses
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
    known = needed(site) if pause.dimensions else set()
    for pair in (pair for pair in pairs_of(pause.dimensions or {}) if pair not in known):
        remedy = hint(pair, known, "to stop the bots that have it, quarantine them")
        raise TaskQueuesError(f"no job needs {show(pair)}; {remedy}")


def doubt_about(site: Site, pause: Pause) -> str:
    """Return a sentence if no job has the pause's tags, and else nothing."""
    if not pause.tags or search.find(site.db, Filter(tags=pause.tags), 1, matches=0):
        return ""
    meant = near_misses(site.names(), {"tags": pause.tags}).get("tags")
    return f" No job has that tag yet{f'; did you mean {show(meant)}?' if meant else '.'}"


def needed(site: Site) -> set[str]:
    """Return the dimensions that jobs need, as they are typed. A pause cannot name a resource."""
    snapshot = site.sampler.latest()
    needs = [queue.dimensions or {} for queue in (snapshot.queues if snapshot else ())]
    plain = ({k: v for k, v in each.items() if not k.startswith(RESOURCE)} for each in needs)
    return {pair for each in plain for pair in pairs_of(each)}


def _unknown(field: str, name: str, known: Collection[str]) -> TaskQueuesError:
    remedy = hint(name, known, "`taskqueues pause` can pause it all the same")
    return TaskQueuesError(f"no job or worker has the {field} {show(name)}; {remedy}")
