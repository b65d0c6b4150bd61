"""Add the attempts' logs."""

from alembic import op

revision = "0011"
down_revision = "0010"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0011', '0007');
"""


def upgrade() -> None:
    op.execute(_TABLES)
