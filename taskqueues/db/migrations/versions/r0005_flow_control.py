"""Add tags, limits, fair shares and pauses."""

from alembic import op

revision = "0005"
down_revision = "0004"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0005', '0005');

ALTER TABLE taskqueues.payloads ADD tags jsonb, ADD weight double precision;
ALTER TABLE taskqueues.live_jobs ADD flow text COLLATE "C" NOT NULL DEFAULT '~';
DROP INDEX taskqueues.live_jobs_pending;
CREATE INDEX live_jobs_pending ON taskqueues.live_jobs (queue, priority, flow, due_at, generation)
    WHERE queued_at IS NULL;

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

# Whoever had a right on the live jobs has it on these. Adding a job now also reads the rules.
_GRANTS = """
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT privilege_type AS what,
            coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC') AS who
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = CAST('taskqueues.live_jobs' AS regclass)
    LOOP
        EXECUTE 'GRANT ' || granted.what || ' ON taskqueues.task_rules, taskqueues.limits, '
            || 'taskqueues.buckets, taskqueues.permits, taskqueues.pauses TO ' || granted.who;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (_TABLES, _GRANTS):
        op.execute(statements)
