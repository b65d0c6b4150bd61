"""Add the steps and waits of jobs, events, and the link from a workflow to whatever started it."""

from taskqueues.db.migrations.steps import Change, Index, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0013', '0007');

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

STEPS = [
    Change(
        "ALTER TABLE taskqueues.saved ADD number integer NOT NULL DEFAULT 0, ADD error text",
        ("saved",),
    ),
    Index("saved_waits", "saved", "(target, job_id) WHERE ended_at IS NULL AND target IS NOT NULL"),
    Change('ALTER TABLE taskqueues.workflows ADD parent_id text COLLATE "C"', ("workflows",)),
    Index("workflows_parent", "workflows", "(parent_id) WHERE parent_id IS NOT NULL"),
    # Whoever finishes a chord's member or enqueues a job may also add a row to these.
    Change(_TABLES + grant_as_on("chord_parts", "events", "wakeups")),
]
