"""The API tokens of the gateway's clients. Only their hashes are stored."""

import hashlib
import json
import secrets
from collections.abc import Collection

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    SmallInteger,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.db.sql import Sql, Transaction
from taskqueues.model.grants import SENDER_TAG, SEPARATOR, Grant
from taskqueues.store.lifecycle.run_now import make_due

# The columns other than the digests and `old_until` are the fields of `model.grants.Grant`.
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
    Column("send_pools", ARRAY(Text), nullable=False, server_default="{}"),
    Column("may_tag", ARRAY(Text), nullable=False, server_default="{}"),
    Column("priority", SmallInteger),
    Column("any_resources", Boolean, nullable=False, server_default=false()),
    Column("max_waiting", Integer, nullable=False, server_default="1000000"),
    Column("max_bots", Integer, nullable=False, server_default="10000"),
    Column("max_queues", Integer, nullable=False, server_default="1000"),
    Column("max_park", Double, nullable=False, server_default=text("2592000")),
    Column("time_limit", Double),
    Column("alias", Name),
    # After a rotation, the previous secret works until this time.
    Column("old_digest", Name, unique=True),
    Column("old_until", Moment),
)

# The queues to which each token has sent jobs lately, for `max_queues`.
token_queues = Table(
    "token_queues",
    metadata,
    Column("name", Name, ForeignKey(tokens.c.name, ondelete="CASCADE"), primary_key=True),
    Column("queue", Name, primary_key=True),
    Column("used_at", Moment, nullable=False),
)

_COLUMNS = ", ".join(Grant._fields)
# What `update` can change. The tags cannot, since they decide which jobs are the token's.
_RIGHTS = [
    x for x in Grant._fields if x not in ("name", "tags", "created_at", "expires_at", "alias")
]
_AFTER = "taskqueues.now() + CAST(:{} AS float8) * interval '1 second'"
_CREATE = text(f"""
    INSERT INTO taskqueues.tokens
        (name, digest, tags, created_at, expires_at, alias, {", ".join(_RIGHTS)})
    VALUES (:name, :digest, CAST(:tags AS jsonb), taskqueues.now(), {_AFTER.format("seconds")},
        CASE WHEN EXISTS (SELECT FROM taskqueues.payloads WHERE tags @> CAST(:own_tag AS jsonb))
            OR EXISTS (SELECT FROM taskqueues.events WHERE sender = :name OR tags = :own_tag)
        THEN :alias END, {", ".join(f":{name}" for name in _RIGHTS)})
    ON CONFLICT (name) DO NOTHING RETURNING 1
""")
_UPDATE = text(f"""
    UPDATE taskqueues.tokens SET {", ".join(f"{name} = :{name}" for name in _RIGHTS)}
    WHERE name = :name RETURNING 1
""")
_ROTATE = text(f"""
    UPDATE taskqueues.tokens
    SET digest = :digest, old_digest = digest,
        old_until = least({_AFTER.format("overlap")}, expires_at), created_at = taskqueues.now(),
        expires_at = taskqueues.now() + (expires_at - created_at)
    WHERE name = :name RETURNING 1
""")
_VALID = "FROM taskqueues.tokens WHERE (expires_at IS NULL OR expires_at > taskqueues.now())"
_FIND = text(f"""
    SELECT {_COLUMNS} {_VALID}
        AND (digest = :digest OR (old_digest = :digest AND old_until > taskqueues.now()))
""")
_ANY = text(f"SELECT 1 {_VALID} LIMIT 1")
_ALL = text(f"SELECT {_COLUMNS} FROM taskqueues.tokens ORDER BY name")
_REVOKE = text("DELETE FROM taskqueues.tokens WHERE name = :name RETURNING 1")
_PARKED = text("""
    SELECT id FROM taskqueues.live_jobs
    WHERE starts_with(worker, :prefix) AND token IS NULL AND due_at > taskqueues.now()
    ORDER BY id FOR UPDATE
""")
_NOTE_QUEUES = text("""
    WITH old AS (
        DELETE FROM taskqueues.token_queues WHERE name = :name AND queue <> ALL(:queues)
            AND used_at < taskqueues.now() - interval '1 day' RETURNING queue),
    used AS (
        INSERT INTO taskqueues.token_queues (name, queue, used_at)
        SELECT name, unnest(CAST(:queues AS text[])), taskqueues.now()
        FROM taskqueues.tokens WHERE name = :name
        ON CONFLICT (name, queue) DO UPDATE SET used_at = excluded.used_at RETURNING queue)
    SELECT count(*) FROM (
        SELECT queue FROM taskqueues.token_queues WHERE name = :name
        UNION SELECT queue FROM used EXCEPT SELECT queue FROM old) AS queues
""")
_LOCK = text("SELECT 1 FROM taskqueues.tokens WHERE name = :name FOR NO KEY UPDATE")


def digest_of(token: str) -> str:
    """Hash a token. It has 256 random bits, so it needs no slow password hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def create(sql: Sql, grant: Grant, seconds: float | None) -> str | None:
    """Return the new token, or None if its name is in use.

    If jobs or events of an earlier token with this name are still stored, it gets an alias.
    """
    token, alias = _new_secret(), f"{grant.name}#{secrets.token_hex(4)}"
    tags = {"tags": json.dumps(grant.tags), "own_tag": json.dumps({SENDER_TAG: grant.name})}
    given = _rights(grant) | tags | {"digest": digest_of(token), "alias": alias}
    return token if sql.execute(_CREATE, **given, seconds=seconds) else None


def update(sql: Sql, grant: Grant) -> None:
    sql.execute(_UPDATE, **_rights(grant))


def rotate(sql: Sql, name: str, overlap: float) -> str | None:
    """Return a new secret for the token, with the same lifetime, or None if there is no token."""
    token = _new_secret()
    found = sql.execute(_ROTATE, name=name, digest=digest_of(token), overlap=overlap)
    return token if found else None


def find(sql: Sql, digest: str) -> Grant | None:
    return sql.row(Grant, _FIND, digest=digest)


def any_valid(sql: Sql) -> bool:
    return bool(sql.execute(_ANY))


def every(sql: Sql) -> list[Grant]:
    return sql.rows(Grant, _ALL)


def revoke(transaction: Transaction, name: str) -> bool:
    """Delete the token, and make the jobs that its workers have put off due now."""
    if is_known := bool(transaction.execute(_REVOKE, name=name)):
        make_due(transaction, transaction.values(str, _PARKED, prefix=f"{name}{SEPARATOR}"))
    return is_known


def note_queues(transaction: Transaction, name: str, queues: Collection[str]) -> int:
    """Record that the token uses these queues, and return how many it has used in the last day."""
    transaction.execute(_LOCK, name=name)
    return transaction.value(int, _NOTE_QUEUES, name=name, queues=sorted(queues)) or 0


def _new_secret() -> str:
    return f"tq_{secrets.token_hex(32)}"


def _rights(grant: Grant) -> dict[str, object]:
    values = {name: getattr(grant, name) for name in ("name", *_RIGHTS)}
    return {k: list(value) if isinstance(value, tuple) else value for k, value in values.items()}
