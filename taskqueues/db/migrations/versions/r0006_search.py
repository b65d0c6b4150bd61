"""Add what searching for jobs and grouping failures need."""

from alembic import op

revision = "0006"
down_revision = "0005"

# For the jobs that have already ended, the name of the exception will do as their cause.
_STATEMENTS = r"""
INSERT INTO taskqueues.revisions VALUES ('0006', '0006');

ALTER TABLE taskqueues.ended_jobs ADD cause text COLLATE "C";
UPDATE taskqueues.ended_jobs SET cause = left(split_part(
    reverse(split_part(reverse(right(rtrim(error, E'\n'), 1000)), E'\n', 1)), ':', 1), 200)
WHERE error IS NOT NULL;

CREATE INDEX payloads_tags ON taskqueues.payloads USING gin (tags jsonb_path_ops)
    WHERE tags IS NOT NULL;
"""


def upgrade() -> None:
    op.execute(_STATEMENTS)
