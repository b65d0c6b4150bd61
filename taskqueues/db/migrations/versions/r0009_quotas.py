"""Add limits and pauses for one key, idempotency keys, and what keeps jobs from starving."""

from taskqueues.db.migrations.steps import Change, Index, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0009', '0007');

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

_LIVE_COLUMNS = """
ALTER TABLE taskqueues.live_jobs ADD refused boolean NOT NULL DEFAULT false, ADD detour text
"""

STEPS = [
    Change(
        'ALTER TABLE taskqueues.payloads ADD idempotency_digest text COLLATE "C"', ("payloads",)
    ),
    Index(
        "payloads_idempotency",
        "payloads",
        "(idempotency_digest) WHERE idempotency_digest IS NOT NULL",
        unique=True,
    ),
    Change(_LIVE_COLUMNS, ("live_jobs",)),
    Index("live_jobs_detour", "live_jobs", "(detour) WHERE detour IS NOT NULL"),
    Change("ALTER TABLE taskqueues.presence ADD node text, ADD tasks text[]", ("presence",)),
    Change("ALTER TABLE taskqueues.bots ADD tasks text[], ADD kept_for text", ("bots",)),
    Change("ALTER TABLE taskqueues.limits ADD keys_version uuid", ("limits",)),
    Change(_TABLES + grant_as_on("limits", "key_limits", "limit_pauses")),
]
