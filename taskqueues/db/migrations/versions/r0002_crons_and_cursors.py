"""Cron jobs, their slots, and cursors."""

from taskqueues.db.migrations.steps import Change

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0002', '0001');

ALTER TABLE taskqueues.jobs ADD COLUMN on_end text;

CREATE TABLE taskqueues.crons (
    name text COLLATE "C" PRIMARY KEY,
    schedule text NOT NULL,
    timezone text NOT NULL,
    signature text NOT NULL,
    catch_up text NOT NULL,
    overlap text NOT NULL,
    jitter double precision NOT NULL,
    enabled boolean NOT NULL DEFAULT false,
    generation bigint NOT NULL DEFAULT 0,
    last_rewind timestamptz,
    tick_at timestamptz,
    tick_nonce bigint,
    failures integer NOT NULL DEFAULT 0,
    CONSTRAINT crons_tick CHECK ((tick_at IS NULL) = (tick_nonce IS NULL))
);

CREATE TABLE taskqueues.cron_slots (
    name text COLLATE "C" REFERENCES taskqueues.crons ON DELETE CASCADE,
    slot timestamptz,
    origin text NOT NULL,
    state text NOT NULL,
    job_id text COLLATE "C",
    reason text,
    closed_at timestamptz,
    PRIMARY KEY (name, slot),
    CONSTRAINT cron_slots_closed CHECK ((state IN ('waiting', 'started')) = (closed_at IS NULL))
);
CREATE INDEX cron_slots_open ON taskqueues.cron_slots (name, state, slot) WHERE closed_at IS NULL;
CREATE INDEX cron_slots_history ON taskqueues.cron_slots (closed_at) WHERE closed_at IS NOT NULL;

CREATE TABLE taskqueues.cursors (
    name text COLLATE "C",
    scope text COLLATE "C",
    watermark timestamptz NOT NULL,
    fence bigint NOT NULL DEFAULT 0,
    token uuid,
    holder text,
    locked_until timestamptz,
    deadline timestamptz,
    held boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    error text,
    completed_at timestamptz,
    PRIMARY KEY (name, scope),
    CONSTRAINT cursors_lock CHECK (token IS NULL OR locked_until <= deadline),
    CONSTRAINT cursors_unlocked CHECK ((token IS NULL) = (locked_until IS NULL))
);
"""

STEPS = [Change(_TABLES, ("jobs",))]
