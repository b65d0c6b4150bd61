"""Record each attempt's token, so that a run can ask whether its own commit went through."""

from taskqueues.db.migrations.steps import Change

STEPS = [
    Change("ALTER TABLE taskqueues.ended_jobs ADD attempt_token uuid", ("ended_jobs",)),
    Change("ALTER TABLE taskqueues.attempts ADD token uuid", ("attempts",)),
    Change("INSERT INTO taskqueues.revisions VALUES ('0008', '0007')"),
]
