"""Which roles are alive, and which worker a bot is."""

from taskqueues.db.migrations.steps import Change

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0003', '0001');

ALTER TABLE taskqueues.bots ADD COLUMN node text;

CREATE TABLE taskqueues.presence (
    role text COLLATE "C",
    host text COLLATE "C",
    pid integer,
    queues text[] NOT NULL,
    seen_at timestamptz NOT NULL,
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (role, host, pid)
);
"""

STEPS = [Change(_TABLES, ("bots",))]
