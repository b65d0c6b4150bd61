"""Add the attempts' logs."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0011"
down_revision = "0010"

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


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("attempts", "log_chunks"))
