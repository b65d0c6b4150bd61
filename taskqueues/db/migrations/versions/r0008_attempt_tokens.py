"""Record each attempt's token, so that a run can ask whether its own commit went through."""

from alembic import op

revision = "0008"
down_revision = "0007"

_STATEMENTS = """
INSERT INTO taskqueues.revisions VALUES ('0008', '0007');

ALTER TABLE taskqueues.ended_jobs ADD attempt_token uuid;
ALTER TABLE taskqueues.attempts ADD token uuid;
"""


def upgrade() -> None:
    op.execute(_STATEMENTS)
