"""Add what jobs save as they run, the units of each attempt, and a task's own limit of losses."""

from taskqueues.db.migrations.steps import Change, Index, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0010', '0007');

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

STEPS = [
    Change(
        "ALTER TABLE taskqueues.live_jobs ADD devices jsonb, ADD max_lost integer", ("live_jobs",)
    ),
    Change("ALTER TABLE taskqueues.bots ADD draining_owner text", ("bots",)),
    Change("ALTER TABLE taskqueues.attempts ADD devices jsonb", ("attempts",)),
    Change(
        "ALTER TABLE taskqueues.ended_jobs ADD devices jsonb, ADD runs_until timestamptz",
        ("ended_jobs",),
    ),
    Index("ended_jobs_stopping", "ended_jobs", "(runs_until) WHERE runs_until IS NOT NULL"),
    Change(_TABLES + grant_as_on("attempts", "saved"), ("payloads",)),
]
