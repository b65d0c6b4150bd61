"""Add the steps and waits of jobs, events, and the link from a workflow to whatever started it."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0013"
down_revision = "0012"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0013', '0007');

ALTER TABLE taskqueues.saved ADD number integer NOT NULL DEFAULT 0, ADD error text;
CREATE INDEX saved_waits ON taskqueues.saved (target, job_id)
    WHERE ended_at IS NULL AND target IS NOT NULL;

ALTER TABLE taskqueues.workflows ADD parent_id text COLLATE "C";
CREATE INDEX workflows_parent ON taskqueues.workflows (parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE taskqueues.events (
    name text COLLATE "C" PRIMARY KEY,
    value text NOT NULL,
    emitted_at timestamptz NOT NULL
);
CREATE INDEX events_emitted ON taskqueues.events (emitted_at);

CREATE TABLE taskqueues.wakeups (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    after_job_id text COLLATE "C" NOT NULL DEFAULT ''
);
"""


def upgrade() -> None:
    op.execute(_TABLES)
    # Whoever finishes a chord's member or enqueues a job may also add a row to these.
    op.execute(grant_as_on("chord_parts", "events", "wakeups"))
