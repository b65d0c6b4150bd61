"""`app.limits`: overriding the limits that tasks declare, without a deploy."""

import difflib

from celery import Celery

from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.model.limit import Limit
from taskqueues.model.tags import check_word
from taskqueues.model.text import show
from taskqueues.producer.task_rules import rules_of_app
from taskqueues.settings import Settings
from taskqueues.store.flow_control import rules
from taskqueues.store.flow_control.rules import StoredLimit


class Limits:
    """Override the limits that tasks declare. An app's instance is `app.limits`."""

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
        """Override a limit's concurrency, rate or burst, for all workers.

        A value that is not given stays as it is. The override survives deploys, until `reset`.
        """
        given = {"concurrency": concurrency, "rate": rate, "burst": burst}
        values = {field: value for field, value in given.items() if value is not None}
        declared = self._find(name)
        if not values:
            raise TaskQueuesError(
                f"limit {name!r}: nothing to set; give concurrency, rate or burst"
            )
        self._db.transact(lambda transaction: rules.override(transaction, declared, values))

    def reset(self, name: str) -> None:
        """Drop a limit's overrides, so that the values which its tasks declare apply again."""
        declared = self._find(name)
        self._db.transact(lambda transaction: rules.override(transaction, declared, None))

    def _declare(self) -> None:
        """Store the rules that this process's tasks declare, as a starting relay or worker does."""
        rules.declare(self._db, rules_of_app(self._app, self._settings.fair_by))

    def _known(self) -> dict[str, StoredLimit]:
        """Return the stored limits, and those that this process declares but are not stored yet."""
        own = rules_of_app(self._app, self._settings.fair_by)
        undeclared = {
            name: StoredLimit(limit, {}, [task for task in own if limit in own[task].limits])
            for name, limit in rules.limits_in(own.values()).items()
        }
        return undeclared | rules.limits(self._db)

    def _find(self, name: str) -> Limit:
        known = self._known()
        if check_word(name, "the limit's name") in known:
            return known[name].declared
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else "see `taskqueues limits list`"
        raise TaskQueuesError(f"no task declares a limit {show(name)}; {hint}")
