"""Add the sizes in which tasks' jobs are packed."""

from taskqueues.db.migrations.steps import Change, grant_as_on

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

STEPS = [Change(_TABLES + grant_as_on("task_rules", "packing"))]
