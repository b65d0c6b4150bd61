"""Counting the jobs that stood first in their line while their workers ran many others."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from sqlalchemy import Connection, text

# This is far above the bound of the guarantees: a message can hold 20 jobs, and a job that is lost
# with a worker is passed for a whole lease.
MOST_PASSES = 1000

_FINISHED = text("""
    SELECT line, workers, is_lone, date_part('epoch', not_before), worker, date_part('epoch', at)
    FROM chaos_orders JOIN chaos_effects USING (label) ORDER BY at
""")


def passes(connection: Connection) -> list[int]:
    """For each lone job, count those that its workers finished while its line stood still."""
    finished_by: dict[str, list[float]] = defaultdict(list)
    line_moved_at: dict[str, float] = defaultdict(float)
    counts = []
    for line, workers, is_lone, due_at, worker, at in connection.execute(_FINISHED):
        since = max(due_at, line_moved_at[line])
        if is_lone:  # the ledger does not say when a workflow's step fell due
            times = [finished_by[each] for each in workers]
            counts.append(sum(bisect_left(each, at) - bisect_right(each, since) for each in times))
        finished_by[worker].append(at)
        line_moved_at[line] = at
    return counts
