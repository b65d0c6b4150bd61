"""Add limits and pauses for one key, idempotency keys, and what keeps jobs from starving."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0009"
down_revision = "0008"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0009', '0007');

ALTER TABLE taskqueues.payloads ADD idempotency_digest text COLLATE "C";
CREATE UNIQUE INDEX payloads_idempotency ON taskqueues.payloads (idempotency_digest)
    WHERE idempotency_digest IS NOT NULL;

ALTER TABLE taskqueues.live_jobs ADD refused boolean NOT NULL DEFAULT false, ADD detour text;
CREATE INDEX live_jobs_detour ON taskqueues.live_jobs (detour) WHERE detour IS NOT NULL;

ALTER TABLE taskqueues.presence ADD node text, ADD tasks text[];
ALTER TABLE taskqueues.bots ADD tasks text[], ADD kept_for text;

ALTER TABLE taskqueues.limits ADD keys_version uuid;
CREATE TABLE taskqueues.key_limits (
    name text COLLATE "C",
    key text COLLATE "C",
    overrides jsonb NOT NULL,
    concurrency integer,
    per_second double precision,
    most_tokens double precision,
    PRIMARY KEY (name, key)
);
CREATE TABLE taskqueues.limit_pauses (
    name text COLLATE "C",
    key text COLLATE "C",
    ends_at timestamptz NOT NULL,
    PRIMARY KEY (name, key)
);
"""


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("limits", "key_limits", "limit_pauses"))
