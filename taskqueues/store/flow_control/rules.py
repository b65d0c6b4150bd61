"""Storing the limits and fair shares that tasks declare, and operators' overrides of them.

These *rules* are stored by task, not with each job. So they also apply to jobs that were enqueued
before the rule existed, or by a producer that does not know it.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sqlalchemy import text

from taskqueues.db.engine import Database
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.limit import Limit, TaskRules, overridden
from taskqueues.store.dispatch import batches
from taskqueues.store.flow_control import key_limits
from taskqueues.store.flow_control.flows import IS_KEPT, PERMIT_FREED, Bucket
from taskqueues.store.flow_control.refile import start_sweep
from taskqueues.store.lifecycle.transitions import RUNNING, is_in

_LOCK = text("SELECT pg_advisory_xact_lock(hashtextextended('taskqueues rules', 0))")
_LIMITS = text("""
    SELECT declared, overrides,
        ARRAY(SELECT task FROM taskqueues.task_rules WHERE task_rules.limits ? name ORDER BY task)
    FROM taskqueues.limits ORDER BY name
""")
_PUT_LIMIT = text("""
    INSERT INTO taskqueues.limits (name, declared, overrides, concurrency, per_second, most_tokens)
    VALUES (:name, :declared, :overrides, :concurrency, :per_second, :most_tokens)
    ON CONFLICT (name) DO UPDATE SET declared = excluded.declared, overrides = excluded.overrides,
        concurrency = :concurrency, per_second = :per_second, most_tokens = :most_tokens
""")
_DROP_UNUSED_LIMITS = text("""
    DELETE FROM taskqueues.limits WHERE overrides = '{}'
        AND NOT EXISTS (SELECT FROM taskqueues.task_rules WHERE task_rules.limits ? name)
        AND NOT EXISTS (SELECT FROM taskqueues.key_limits WHERE name = limits.name)
""")
_PUT_TASKS = text("""
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(:rules)
            AS given (task text, fair_by text, limits jsonb, deadline float8)),
    dropped AS (
        DELETE FROM taskqueues.task_rules
        WHERE task = ANY(:known) AND task NOT IN (SELECT task FROM given) RETURNING 1),
    put AS (
        INSERT INTO taskqueues.task_rules AS old (task, fair_by, limits, deadline)
        SELECT * FROM given ON CONFLICT (task) DO UPDATE
        SET fair_by = excluded.fair_by, limits = excluded.limits, deadline = excluded.deadline
        WHERE old IS DISTINCT FROM excluded RETURNING 1)
    SELECT * FROM dropped UNION ALL SELECT * FROM put
""")
# Gives permits to the jobs that are already running, so that a new limit counts them.
_COUNT_RUNNING_JOBS = text(f"""{BY_PROBES}
    INSERT INTO taskqueues.permits (job_id, attempt, name, key)
    SELECT id, attempts, used.key, coalesce(tags ->> used.value, '')
    FROM taskqueues.live_jobs JOIN taskqueues.task_rules USING (task)
        JOIN taskqueues.payloads USING (id), jsonb_each_text(limits) AS used
    WHERE {is_in(RUNNING)} AND NOT EXISTS (
        SELECT FROM taskqueues.permits WHERE job_id = id AND attempt < attempts AND name = used.key)
    ON CONFLICT (job_id, attempt, name) DO UPDATE SET key = excluded.key
""")
# `_COUNT_RUNNING_JOBS` can give a permit to a job just as the job ends. Nothing else would ever
# release that permit, or one of a stopping job whose worker has died (`kept_places.py`).
_DROP_STRAY_PERMITS = text(f"""{BY_PROBES}
    DELETE FROM taskqueues.permits WHERE NOT EXISTS (
        SELECT FROM taskqueues.live_jobs
        WHERE id = job_id AND (token IS NOT NULL OR {IS_KEPT})
        UNION ALL
        SELECT FROM taskqueues.ended_jobs WHERE id = job_id AND runs_until > taskqueues.now())
""")
_ANY_DECLARED = text("SELECT 1 FROM taskqueues.task_rules LIMIT 1")
_PERMITS_HELD = text(
    "SELECT name, key, count(*) FROM taskqueues.permits WHERE name > '' GROUP BY name, key"
)
_VERSION = text("""
    SELECT concat(
        (SELECT jsonb_agg(task_rules ORDER BY task) FROM taskqueues.task_rules),
        (SELECT jsonb_agg(ARRAY[id, CAST(paused_at AS text)] ORDER BY id) FROM taskqueues.pauses))
""")


class StoredLimit(NamedTuple):
    declared: Limit
    overrides: dict[str, Any]
    tasks: list[str]

    @property
    def in_force(self) -> Limit:
        return overridden(self.declared, self.overrides)


def declare(db: Database, tasks: Mapping[str, TaskRules]) -> None:
    """Replace the stored rules of these tasks. The rules of other tasks are left as they are."""
    rules = [
        {"task": task, "fair_by": fair_by, "deadline": deadline}
        | {"limits": {each.name: each.per or "" for each in used}}
        for task, (used, fair_by, _, deadline) in tasks.items()
        if used or fair_by or deadline is not None
    ]

    def work(transaction: Transaction) -> bool:
        stored = _lock(transaction)
        for limit in limits_in(tasks.values()).values():
            old = stored.get(limit.name)
            if not old or old.declared != limit:
                _put(transaction, StoredLimit(limit, old.overrides if old else {}, []))
        batches.declare(transaction, {task: each.batching for task, each in tasks.items()})
        changed = transaction.execute(_PUT_TASKS, rules=json.dumps(rules), known=list(tasks))
        if changed:
            transaction.execute(_DROP_UNUSED_LIMITS)
            transaction.execute(_COUNT_RUNNING_JOBS)
        return bool(changed)

    if db.transact(work):
        start_sweep(db)


def limits_in(tasks: Collection[TaskRules]) -> dict[str, Limit]:
    return {limit.name: limit for rules in tasks for limit in rules.limits}


def limits(sql: Sql) -> dict[str, StoredLimit]:
    rows = sql.fetch(_LIMITS, {}).rows
    return {declared["name"]: StoredLimit(Limit(**declared), *rest) for declared, *rest in rows}


def override(
    transaction: Transaction, declared: Limit, values: Mapping[str, object] | None
) -> None:
    """Merge `values` into a limit's overrides, or remove all its overrides if `values` is None.

    `declared` is used as the limit's definition if none is stored yet.
    """
    old = _lock(transaction).get(declared.name, StoredLimit(declared, {}, []))
    overrides = {} if values is None else {**old.overrides, **values}
    # Build the resulting `Limit` only to validate the new values.
    replace(old.in_force, **dict[str, Any](values or {}))
    _put(transaction, old._replace(overrides=overrides))
    transaction.execute(_DROP_UNUSED_LIMITS)


def override_key(
    transaction: Transaction, declared: Limit, key: str, values: Mapping[str, Any] | None
) -> None:
    """Do as `override` does, for one value of the limit's `per` tag."""
    stored = _lock(transaction)
    if declared.name not in stored:
        stored[declared.name] = StoredLimit(declared, {}, [])
        _put(transaction, stored[declared.name])
    limit = stored[declared.name].in_force
    old = key_limits.read(transaction, limit.name, key).get(key, {})
    # Build the resulting `Limit` only to validate the new values.
    replace(overridden(limit, old), **(values or {}))
    key_limits.put(transaction, limit, {key: {} if values is None else {**old, **values}})
    transaction.execute(_DROP_UNUSED_LIMITS)
    transaction.wake_relays({PERMIT_FREED})


def any_declared(sql: Sql) -> bool:
    """Say whether any task has limits or fair shares."""
    return bool(sql.execute(_ANY_DECLARED))


def version(sql: Sql) -> str:
    """Return a string that changes whenever a change of the rules could alter a job's flow.

    It is empty if there are no task rules and no pauses.
    """
    return sql.value(str, _VERSION) or ""


def permits_held(sql: Sql) -> dict[Bucket, int]:
    return {Bucket(name, key): held for name, key, held in sql.fetch(_PERMITS_HELD, {}).rows}


def drop_stray_permits(sql: Sql) -> None:
    sql.execute(_DROP_STRAY_PERMITS)


def _lock(transaction: Transaction) -> dict[str, StoredLimit]:
    transaction.execute(_LOCK)
    return limits(transaction)


def _put(transaction: Transaction, limit: StoredLimit) -> None:
    now = limit.in_force
    transaction.execute(
        _PUT_LIMIT,
        name=now.name,
        declared=json.dumps(asdict(limit.declared)),
        overrides=json.dumps(limit.overrides),
        **now._as_columns,
    )
    key_limits.put(transaction, now, key_limits.read(transaction, now.name))
    transaction.wake_relays({PERMIT_FREED})
