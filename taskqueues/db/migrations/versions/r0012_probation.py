"""Add probation, and the quarantine of one unit."""

from alembic import op

revision = "0012"
down_revision = "0011"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0012', '0007');
"""


def upgrade() -> None:
    op.execute(_TABLES)
