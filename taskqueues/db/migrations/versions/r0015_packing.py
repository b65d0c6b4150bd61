"""Add the sizes in which tasks' jobs are packed."""

from alembic import op

from taskqueues.db.migrations.grants import grant_as_on

revision = "0015"
down_revision = "0014"

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0015', '0007');

CREATE TABLE taskqueues.packing (
    task text COLLATE "C",
    queue text COLLATE "C",
    size smallint NOT NULL,
    wait double precision,
    worker text,
    valid_until timestamptz NOT NULL,
    PRIMARY KEY (task, queue)
);
"""


def upgrade() -> None:
    op.execute(_TABLES)
    op.execute(grant_as_on("task_rules", "packing"))
