"""Operators' overrides of a limit for one value of its `per` tag, such as one tenant.

Before writing, the caller must take the advisory lock in `rules.py`.
"""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import text

from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.limit import Limit, overridden

_READ = text("""
    SELECT key, overrides FROM taskqueues.key_limits
    WHERE name = :name AND (CAST(:key AS text) IS NULL OR key = :key) ORDER BY key
""")
_COUNT = text("SELECT name, count(*) FROM taskqueues.key_limits GROUP BY name")
_PUT = text("""
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(:rows) AS given (
            key text, overrides jsonb, concurrency int, per_second float8, most_tokens float8)),
    dropped AS (
        DELETE FROM taskqueues.key_limits
        WHERE name = :name AND key = ANY(ARRAY(SELECT key FROM given WHERE overrides = '{}'))),
    noted AS (UPDATE taskqueues.limits SET keys_version = gen_random_uuid() WHERE name = :name)
    INSERT INTO taskqueues.key_limits (name, key, overrides, concurrency, per_second, most_tokens)
    SELECT :name, * FROM given WHERE overrides <> '{}'
    ON CONFLICT (name, key) DO UPDATE SET (overrides, concurrency, per_second, most_tokens)
        = (excluded.overrides, excluded.concurrency, excluded.per_second, excluded.most_tokens)
""")


def read(sql: Sql, name: str, key: str | None = None) -> dict[str, dict[str, Any]]:
    """Return a limit's overrides by key: only those of `key`, or of all keys if it is None."""
    return sql.mapping(dict[str, dict[str, Any]], _READ, name=name, key=key)


def count(sql: Sql) -> dict[str, int]:
    return sql.mapping(dict[str, int], _COUNT)


def put(transaction: Transaction, limit: Limit, by_key: Mapping[str, Mapping[str, Any]]) -> None:
    """Store each key's overrides, with the values that result from applying them to `limit`.

    A key whose overrides are empty is deleted.
    """
    rows = [
        {"key": key, "overrides": overrides, **overridden(limit, overrides)._as_columns}
        for key, overrides in by_key.items()
    ]
    if rows:
        transaction.execute(_PUT, name=limit.name, rows=json.dumps(rows))
