"""`app.limits`: the rules that the app's tasks declare, and overriding them while it runs."""

import difflib
from collections.abc import Iterable

from celery import Celery, Task

from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.model.limit import Limit
from taskqueues.model.tags import check_word
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.flow_control import rules
from taskqueues.store.flow_control.rules import ANY_TASK, StoredLimit, TaskRules

_MOST_LIMITS = 8


class Limits:
    def __init__(self, app: Celery, db: Database, settings: Settings) -> None:
        self._app = app
        self._db = db
        self._settings = settings

    def set(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: str | float | None = None,
        burst: int | None = None,
    ) -> None:
        """Override what is given, across the fleet and across deploys, until `reset`."""
        given = {"concurrency": concurrency, "rate": rate, "burst": burst}
        values = {field: value for field, value in given.items() if value is not None}
        declared = self._find(name)
        if not values:
            raise TaskQueuesError(
                f"limit {name!r}: nothing to set; give concurrency, rate or burst"
            )
        self._db.transact(lambda transaction: rules.override(transaction, declared, values))

    def reset(self, name: str) -> None:
        """Go back to what the tasks declare."""
        declared = self._find(name)
        self._db.transact(lambda transaction: rules.override(transaction, declared, None))

    def _declare(self) -> None:
        """Put this process's rules in force. Relays and workers do so as they start."""
        rules.declare(self._db, self._own())

    def _known(self) -> dict[str, StoredLimit]:
        """Return the limits in force, and those of this process that have yet to be."""
        own = self._own()
        undeclared = {
            name: StoredLimit(limit, {}, [task for task in own if limit in own[task].limits])
            for name, limit in rules.limits_in(own.values()).items()
        }
        return undeclared | rules.limits(self._db)

    def _own(self) -> dict[str, TaskRules]:
        fair_by = self._settings.fair_by
        found = {name: rules_of(task) for name, task in self._app.tasks.items()}
        # A task with no rules of its own needs no row to have the app's.
        own = {
            name: each._replace(fair_by=each.fair_by or fair_by) if each.limits else each
            for name, each in found.items()
        }
        # A process that has none of the app's tasks need not have its settings either.
        if fair_by or any(not _is_built_in(task) for task in self._app.tasks.values()):
            own[ANY_TASK] = TaskRules(fair_by=fair_by)
        return own

    def _find(self, name: str) -> Limit:
        known = self._known()
        if check_word(name, "the limit's name") in known:
            return known[name].declared
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else "see `taskqueues limits list`"
        raise TaskQueuesError(f"no task declares a limit {show(name)}; {hint}")


def rules_of(task: Task) -> TaskRules:
    limits, fair_by = getattr(task, "limits", None) or (), getattr(task, "fair_by", None)
    limits = [limits] if isinstance(limits, Limit) else limits
    if not isinstance(limits, list | tuple) or not all(isinstance(x, Limit) for x in limits):
        raise TaskQueuesError(f"{task.name!r} has limits={show(limits)}; give a list of Limit(...)")
    if len(limits) > _MOST_LIMITS:
        raise TaskQueuesError(f"{task.name!r} has {len(limits)} limits; it may have {_MOST_LIMITS}")
    if fair_by is not None:
        check_word(fair_by, f"fair_by of {task.name!r}")
    if (limits or fair_by) and not getattr(task, "outbox", True):
        raise TaskQueuesError(
            f"{task.name!r} has outbox=False, so it cannot have limits or fair_by"
        )
    return TaskRules(tuple(limits), fair_by)


def check_rules(task: Task, others: Iterable[Task]) -> None:
    """Refuse a task whose rules are malformed, or that gives a limit a second definition."""
    for limit in rules_of(task).limits:
        for other in (task, *(each for each in others if each.name != task.name)):
            for twin in rules_of(other).limits:
                if twin.name == limit.name and _meaning(twin) != _meaning(limit):
                    raise TaskQueuesError(
                        f"limit {limit.name!r} has two definitions: {limit} on {task.name!r}, and "
                        f"{twin} on {other.name!r}; define it once, and share that"
                    )


def _meaning(limit: Limit) -> object:
    return limit.concurrency, limit._per_second, limit._most_tokens, limit.per


def _is_built_in(task: Task) -> bool:
    return task.__module__.partition(".")[0] in ("celery", "taskqueues")
