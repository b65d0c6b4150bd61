"""Add what searching for jobs and grouping failures need."""

from taskqueues.db.migrations.steps import Backfill, Change, Index

# For the jobs that have already ended, the name of the exception will do as their cause.
_FILL_CAUSES = r"""
UPDATE taskqueues.ended_jobs SET cause = left(split_part(
    reverse(split_part(reverse(right(rtrim(error, E'\n'), 1000)), E'\n', 1)), ':', 1), 200)
WHERE id = ANY(:ids)
"""

STEPS = [
    Change('ALTER TABLE taskqueues.ended_jobs ADD cause text COLLATE "C"', ("ended_jobs",)),
    Backfill("ended_jobs", _FILL_CAUSES, where="error IS NOT NULL"),
    Index("payloads_tags", "payloads", "USING gin (tags jsonb_path_ops) WHERE tags IS NOT NULL"),
    Change("INSERT INTO taskqueues.revisions VALUES ('0006', '0006')"),
]
