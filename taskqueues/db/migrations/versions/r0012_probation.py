"""Add probation, and the quarantine of one unit."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0012"
down_revision = "0011"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0012', '0007');

ALTER TABLE taskqueues.bots ADD devices jsonb;
ALTER TABLE taskqueues.live_jobs ADD detour_spent integer;

CREATE TABLE taskqueues.unit_quarantines (
    bot_id text COLLATE "C",
    device text COLLATE "C",
    unit text COLLATE "C",
    reason text NOT NULL,
    since timestamptz NOT NULL DEFAULT taskqueues.now(),
    PRIMARY KEY (bot_id, device, unit)
);

CREATE TABLE taskqueues.streaks (
    bot_id text COLLATE "C",
    device text COLLATE "C",
    unit text COLLATE "C",
    node text NOT NULL,
    failures integer NOT NULL,
    jobs text[] NOT NULL,
    starts timestamptz[] NOT NULL,
    seconds double precision[] NOT NULL,
    queues text[] NOT NULL,
    traits text[] NOT NULL,
    cause text,
    failed_at timestamptz NOT NULL,
    checked_at timestamptz NOT NULL,
    full_at timestamptz NOT NULL,
    probation_since timestamptz,
    trials integer NOT NULL DEFAULT 0,
    trial_at timestamptz,
    PRIMARY KEY (bot_id, device, unit)
);
"""


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("quarantines", "unit_quarantines"))
    op.execute(grant_as_on("bots", "streaks"))
