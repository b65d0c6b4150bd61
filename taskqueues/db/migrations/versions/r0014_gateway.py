"""Add the gateway's tokens, and the tags that bound an event."""

from taskqueues.db.migrations.steps import Change, grant_as_on

# No release has stored an event before this revision, so the new key is built on an empty table.
_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0014', '0007');

ALTER TABLE taskqueues.events
    ADD tags jsonb NOT NULL DEFAULT '{}', DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (name, tags);

CREATE TABLE taskqueues.tokens (
    name text COLLATE "C" PRIMARY KEY,
    digest text COLLATE "C" NOT NULL UNIQUE,
    tasks text[] NOT NULL,
    pools text[] NOT NULL,
    tags jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz
);
"""

STEPS = [Change(_TABLES + grant_as_on("limits", "tokens"), ("events",))]
