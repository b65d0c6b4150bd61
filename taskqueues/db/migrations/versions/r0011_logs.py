"""Add the attempts' logs."""

from taskqueues.db.migrations.steps import Change, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0011', '0007');

CREATE TABLE taskqueues.log_chunks (
    job_id text COLLATE "C" REFERENCES taskqueues.payloads ON DELETE CASCADE,
    attempt integer,
    start bigint,
    size integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (job_id, attempt, start)
);
"""

STEPS = [Change(_TABLES + grant_as_on("attempts", "log_chunks"), ("payloads",))]
