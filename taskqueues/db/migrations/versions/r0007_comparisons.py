"""Add comparisons and resources to the queues."""

from alembic import op

revision = "0007"
down_revision = "0006"

_STATEMENTS = """
INSERT INTO taskqueues.revisions VALUES ('0007', '0007');

ALTER TABLE taskqueues.queue_sets ADD tests text[] COLLATE "C";
ALTER TABLE taskqueues.queues ADD resources jsonb;
"""


def upgrade() -> None:
    op.execute(_STATEMENTS)
