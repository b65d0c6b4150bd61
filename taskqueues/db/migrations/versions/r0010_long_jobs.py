"""Add what jobs save as they run, the units of each attempt, and a task's own limit of losses."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0010"
down_revision = "0009"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0010', '0007');

ALTER TABLE taskqueues.live_jobs ADD devices jsonb, ADD max_lost integer;
ALTER TABLE taskqueues.bots ADD draining_owner text;
ALTER TABLE taskqueues.attempts ADD devices jsonb;
ALTER TABLE taskqueues.ended_jobs ADD devices jsonb, ADD runs_until timestamptz;
CREATE INDEX ended_jobs_stopping ON taskqueues.ended_jobs (runs_until)
    WHERE runs_until IS NOT NULL;

CREATE TABLE taskqueues.saved (
    job_id text COLLATE "C" REFERENCES taskqueues.payloads ON DELETE CASCADE,
    name text COLLATE "C",
    kind text NOT NULL,
    value text,
    target text COLLATE "C",
    ends_by timestamptz,
    started_at timestamptz NOT NULL,
    ended_at timestamptz,
    PRIMARY KEY (job_id, name)
);
"""


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("attempts", "saved"))
