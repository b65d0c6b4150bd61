"""Add probation, and the quarantine of one unit."""

from taskqueues.db.migrations.steps import Change, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0012', '0007');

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

STEPS = [
    Change("ALTER TABLE taskqueues.bots ADD devices jsonb", ("bots",)),
    Change("ALTER TABLE taskqueues.live_jobs ADD detour_spent integer", ("live_jobs",)),
    Change(_TABLES + grant_as_on("quarantines", "unit_quarantines")),
    Change(grant_as_on("bots", "streaks")),
]
