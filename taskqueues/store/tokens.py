"""The API tokens of the gateway's clients. Only their hashes are stored."""

import hashlib
import json
import secrets

from sqlalchemy import Column, Table, Text, text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.db.sql import Sql
from taskqueues.model.grants import Grant

# The columns other than `digest` are the fields of `model.grants.Grant`.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Name, primary_key=True),
    Column("digest", Name, nullable=False, unique=True),
    Column("tasks", ARRAY(Text), nullable=False),
    Column("pools", ARRAY(Text), nullable=False),
    Column("tags", JSONB, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
)

_COLUMNS = ", ".join(Grant._fields)
_CREATE = text("""
    INSERT INTO taskqueues.tokens (name, digest, tasks, pools, tags, created_at, expires_at)
    VALUES (:name, :digest, :tasks, :pools, CAST(:tags AS jsonb), taskqueues.now(),
        taskqueues.now() + CAST(:seconds AS float8) * interval '1 second')
    ON CONFLICT (name) DO NOTHING RETURNING 1
""")
_VALID = "FROM taskqueues.tokens WHERE (expires_at IS NULL OR expires_at > taskqueues.now())"
_FIND = text(f"SELECT {_COLUMNS} {_VALID} AND digest = :digest")
_ANY = text(f"SELECT 1 {_VALID} LIMIT 1")
_ALL = text(f"SELECT {_COLUMNS} FROM taskqueues.tokens ORDER BY name")
_REVOKE = text("DELETE FROM taskqueues.tokens WHERE name = :name RETURNING 1")


def digest_of(token: str) -> str:
    """Hash a token. It has 256 random bits, so it needs no slow password hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def create(sql: Sql, grant: Grant, seconds: float | None) -> str | None:
    """Return the new token, or None if its name is in use."""
    token = f"tq_{secrets.token_hex(32)}"
    fields = {"name": grant.name, "tasks": grant.tasks, "pools": grant.pools, "seconds": seconds}
    is_new = sql.execute(_CREATE, **fields, digest=digest_of(token), tags=json.dumps(grant.tags))
    return token if is_new else None


def find(sql: Sql, digest: str) -> Grant | None:
    return sql.row(Grant, _FIND, digest=digest)


def any_valid(sql: Sql) -> bool:
    return bool(sql.execute(_ANY))


def every(sql: Sql) -> list[Grant]:
    return sql.rows(Grant, _ALL)


def revoke(sql: Sql, name: str) -> bool:
    return bool(sql.execute(_REVOKE, name=name))
