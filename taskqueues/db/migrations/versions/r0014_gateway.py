"""Add the gateway's tokens, and the tags that bound an event."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0014"
down_revision = "0013"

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


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("limits", "tokens"))
