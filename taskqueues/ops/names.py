"""The names that an operator may want to type, and the ones that a mistyped filter meant."""

from collections.abc import Iterable, Mapping

from taskqueues.db.sql import Sql
from taskqueues.matching.routes import is_routed
from taskqueues.model.display import spelled
from taskqueues.model.near_miss import nearest
from taskqueues.store.queries.search import names_in_use

# By the filter that takes them: task, queue, worker and tags.
Names = Mapping[str, list[str]]


def find_names(sql: Sql, registered_tasks: Iterable[str]) -> Names:
    found = names_in_use(sql)
    found["task"] += registered_tasks
    found["queue"] = [name for name in found["queue"] if not is_routed(name)]
    return {field: sorted(set(filter(None, names))) for field, names in found.items()}


def near_misses(names: Names, filters: Mapping[str, object]) -> dict[str, str]:
    """Return the name that was probably meant, for each filter that has an unknown one."""
    found = {}
    for field, known in names.items():
        given = filters.get(field)
        typed = spelled(given) if isinstance(given, Mapping) else given
        # Several tags are not one name.
        is_one = isinstance(typed, str) and (field != "tags" or typed.count("=") == 1)
        if is_one and typed and typed not in known and (meant := nearest(str(typed), known)):
            found[field] = meant
    return found
