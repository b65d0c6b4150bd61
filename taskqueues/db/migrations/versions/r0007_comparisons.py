"""Add comparisons and resources to the queues."""

from taskqueues.db.migrations.steps import Change

STEPS = [
    Change('ALTER TABLE taskqueues.queue_sets ADD tests text[] COLLATE "C"', ("queue_sets",)),
    Change("ALTER TABLE taskqueues.queues ADD resources jsonb", ("queues",)),
    Change("INSERT INTO taskqueues.revisions VALUES ('0007', '0007')"),
]
