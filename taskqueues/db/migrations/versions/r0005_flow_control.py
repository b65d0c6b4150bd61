"""Add tags, limits, fair shares and pauses."""

from taskqueues.db.migrations.steps import Change, Index, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0005', '0005');

CREATE TABLE taskqueues.task_rules (
    task text COLLATE "C" PRIMARY KEY,
    fair_by text,
    limits jsonb NOT NULL
);

CREATE TABLE taskqueues.limits (
    name text COLLATE "C" PRIMARY KEY,
    declared jsonb NOT NULL,
    overrides jsonb NOT NULL,
    concurrency integer,
    per_second double precision,
    most_tokens double precision
);

CREATE TABLE taskqueues.buckets (
    name text COLLATE "C",
    key text COLLATE "C",
    tokens double precision,
    counted_at timestamptz,
    full_at timestamptz,
    PRIMARY KEY (name, key)
) WITH (fillfactor = 50);

CREATE TABLE taskqueues.permits (
    job_id text COLLATE "C",
    attempt integer,
    name text COLLATE "C",
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (job_id, attempt, name)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX permits_bucket ON taskqueues.permits (name, key);

CREATE TABLE taskqueues.pauses (
    id text COLLATE "C" PRIMARY KEY,
    task text COLLATE "C",
    queue text COLLATE "C",
    dimensions jsonb,
    tags jsonb,
    paused_at timestamptz NOT NULL DEFAULT taskqueues.now()
);
"""

_FLOW = """
ALTER TABLE taskqueues.live_jobs ADD flow text COLLATE "C" NOT NULL DEFAULT '~';
DROP INDEX taskqueues.live_jobs_pending
"""

STEPS = [
    Change(
        "ALTER TABLE taskqueues.payloads ADD tags jsonb, ADD weight double precision", ("payloads",)
    ),
    Change(_FLOW, ("live_jobs",)),
    Index(
        "live_jobs_pending",
        "live_jobs",
        "(queue, priority, flow, due_at, generation) WHERE queued_at IS NULL",
    ),
    Change(
        _TABLES + grant_as_on("live_jobs", "task_rules", "limits", "buckets", "permits", "pauses")
    ),
]
