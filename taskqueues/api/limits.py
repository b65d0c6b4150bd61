"""`app.limits`: overriding and pausing the limits that tasks declare, without a deploy."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import Celery

from taskqueues.db import clock
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.model.limit import Limit, seconds_to_pause
from taskqueues.model.near_miss import hint
from taskqueues.model.tags import check_tags, check_word
from taskqueues.model.text import show
from taskqueues.producer.task_rules import rules_of_app
from taskqueues.settings import Settings
from taskqueues.store.flow_control import key_limits, limit_pauses, rules
from taskqueues.store.flow_control.flows import Bucket
from taskqueues.store.flow_control.rules import StoredLimit
from taskqueues.store.lifecycle.give_back import wait_until_begun

Key = str | int | UUID


class Limits:
    """Override and pause the limits that tasks declare. An app's instance is `app.limits`.

    `key` is one value of the limit's `per` tag. Without it, a call is about the limit as a whole.
    """

    def __init__(self, app: Celery, db: Database, settings: Settings) -> None:
        self._app = app
        self._db = db
        self._settings = settings

    def set(
        self,
        name: str,
        *,
        key: Key | None = None,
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
        self._override(declared, _bucket(declared, key), values)

    def reset(self, name: str, *, key: Key | None = None) -> None:
        """Remove the override that `set` made with the same `key`. Other keys keep theirs."""
        declared = self._find(name)
        # A deploy may have removed the limit's `per` while some keys had overrides. Allow those to
        # be reset, although `_bucket` would reject the key.
        if not declared.per and isinstance(key, str) and key in key_limits.read(self._db, name):
            self._override(declared, Bucket(name, key), None)
        else:
            self._override(declared, _bucket(declared, key), None)

    def pause(self, name: str, seconds: float | timedelta | str, *, key: Key | None = None) -> None:
        """Stop the limit's jobs from starting for `seconds`, which can be a Retry-After header.

        The pause commits at once, outside any transaction of the caller's. If the limit is already
        paused until later, that pause is not shortened.
        """
        bucket = _bucket(self._find(name), key)
        limit_pauses.pause(self._db, bucket, seconds_to_pause(seconds, clock.now(self._db)))
        wait_until_begun(self._db)  # so that no job starts after this has returned

    def resume(self, name: str, *, key: Key | None = None) -> bool:
        """End the pause that was given the same `key`. Return False if there is none."""
        return limit_pauses.resume(self._db, _bucket(self._find(name), key))

    def _override(self, declared: Limit, bucket: Bucket, values: dict[str, Any] | None) -> None:
        if bucket.key:
            self._db.transact(lambda sql: rules.override_key(sql, declared, bucket.key, values))
        else:
            self._db.transact(lambda sql: rules.override(sql, declared, values))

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
        remedy = hint(name, known, "see `taskqueues limits list`")
        raise TaskQueuesError(f"no task declares a limit {show(name)}; {remedy}")


def _bucket(limit: Limit, key: Key | None) -> Bucket:
    if key is None:
        return Bucket(limit.name, "")
    if not limit.per:
        raise TaskQueuesError(
            f"limit {limit.name!r} has no `per` tag, so it has no key {show(key)}; "
            "leave the key out, or declare the limit with per="
        )
    try:
        return Bucket(limit.name, check_tags({limit.per: key})[limit.per])
    except TaskQueuesError as error:
        raise TaskQueuesError(f"limit {limit.name!r}: the key for {error}") from None
