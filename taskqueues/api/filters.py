"""Checking the filters that select jobs for `list`, `count` and the bulk actions."""

from datetime import datetime, timedelta

from taskqueues.db import clock
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.identity import QUEUE_PREFIX, Needs
from taskqueues.model.parsing.durations import check_moment, parse_when, to_seconds
from taskqueues.model.records import JobState
from taskqueues.model.saved import CALL
from taskqueues.model.tags import check_tags
from taskqueues.model.text import check_name, show
from taskqueues.store.lifecycle.transitions import RUNNING, WAITING
from taskqueues.store.queries.search import STATES, Filter, Pool
from taskqueues.store.workflows.families import descendants, relatives
from taskqueues.store.workflows.queries import without_quotes

FILTERS = (
    *("state", "task", "queue", "pool", "worker", "tags", "error", "cause", "since", "until"),
    *("workflow", "waiting_for", "running_over"),
)

_MOST_ERROR_CHARACTERS = 1000


def filter_of(sql: Sql, **filters: object) -> Filter:
    """Check a caller's filters. A filter whose value is None is ignored."""
    if unknown := filters.keys() - set(FILTERS):
        raise TaskQueuesError(f"{show(min(unknown))} is not a filter; give {', '.join(FILTERS)}")
    given = {name: value for name, value in filters.items() if value is not None}

    def name(field: str) -> str | None:
        value = given.get(field)
        return None if value is None else check_name(getattr(value, "name", value), field)

    which = Filter(
        _states(given["state"]) if "state" in given else STATES,
        name("task"),
        "" if given.get("queue") == "" else name("queue"),
        name("worker"),
        _tags(given["tags"]) if "tags" in given else None,
        _error_text(given["error"], "error") if "error" in given else None,
        _cause(given["cause"]) if "cause" in given else None,
        _moment(sql, given["since"], "since") if "since" in given else None,
        _moment(sql, given["until"], "until") if "until" in given else None,
    )
    if pool := name("pool"):
        which = which._replace(pool=_pool(pool))
    if some_id := name("workflow"):
        which = which._replace(ids=_ids_in_workflow(sql, without_quotes(sql, some_id)))
    if event := name("waiting_for"):
        which = which.among(WAITING)._replace(waiting_for=event)
    if "running_over" in given:
        age = timedelta(seconds=to_seconds(given["running_over"], "running_over"))
        which = which.among([RUNNING])._replace(started_before=clock.now(sql) - age)
    return which


def filter_to_act_on(sql: Sql, **filters: object) -> Filter:
    """Like `filter_of`, for a bulk action. At least one filter must be given.

    Jobs of the library's own tasks are skipped, unless the filter names a task, a queue or a pool.
    """
    which = filter_of(sql, **filters)
    if which == Filter() and filters.get("state") is None:
        raise TaskQueuesError(
            f"with no filter, that would be every job; give one of {', '.join(FILTERS)}"
        )
    return which._replace(with_system=False)


def _states(value: object) -> tuple[JobState, ...]:
    given = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if given and all(isinstance(each, str) and each in STATES for each in given):
        return tuple(state for state in STATES if state in given)
    raise TaskQueuesError(f"state is {show(value)}; give one or more of {', '.join(JobState)}")


def _pool(name: str) -> Pool:
    if name.startswith("queue:"):
        return Pool(name, None)
    if name == "id:*":
        return Pool(name, QUEUE_PREFIX)
    return Pool(name, Needs({"pool": [name]}).name.rpartition(".")[0])


def _ids_in_workflow(sql: Sql, some_id: str) -> list[str]:
    """Any id of a workflow selects all of it, but a call's own id selects only what it called."""
    return list((descendants if some_id.startswith(CALL) else relatives)(sql, [some_id]))


def _cause(value: object) -> str:
    """Validate a cause. The empty string selects the failures that have no error text."""
    return "" if value == "" else _error_text(value, "cause")


def _tags(value: object) -> dict[str, str] | None:
    tags = check_tags(value)
    # `check_tags` drops a tag that has no value, which would make the filter match more jobs.
    if isinstance(value, dict) and len(tags) < len(value):
        raise TaskQueuesError(f"tags are {show(value)}; a filter needs a value for each")
    return tags or None


def _error_text(value: object, name: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= _MOST_ERROR_CHARACTERS):
        raise TaskQueuesError(
            f"{name} is {show(value)}; give 1 to {_MOST_ERROR_CHARACTERS:,} characters of its text"
        )
    # Escape the text in the same way as stored errors are escaped, or it would not match them.
    return value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _moment(sql: Sql, value: object, name: str) -> datetime:
    """Accept a datetime, or a duration, which means that long before now."""
    value = parse_when(value, name) if isinstance(value, str) else value
    if isinstance(value, int | float | timedelta):
        return clock.now(sql) - timedelta(seconds=to_seconds(value, name))
    return check_moment(value, name)
