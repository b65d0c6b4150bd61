"""Sorting the jobs that match a filter by how long they have waited or run.

No index has these orders, since one would slow down every job. So the sort reads only the latest
of the jobs that have ended.
"""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.records import JobState
from taskqueues.store.lifecycle.transitions import ENDED, RUNNING
from taskqueues.store.queries.search import SETTINGS, Filter
from taskqueues.store.queries.timings import ENDED_RAN, ENDED_WAITED, LIVE_RAN, LIVE_WAITED

MOST_READ, MOST_SORTED = 10_000, 1000
# For each order, its key in `live_jobs` and in `ended_jobs`.
ORDERS = {"waited": (LIVE_WAITED, ENDED_WAITED), "ran": (LIVE_RAN, ENDED_RAN)}


class Longest(NamedTuple):
    # At most `MOST_SORTED`, longest first. Jobs that have no such time come last.
    ids: list[str]
    # The jobs that were read in each state.
    counts: Counter[JobState]

    @property
    def partly_read(self) -> list[JobState]:
        """The states in which a longer time may have been missed."""
        return [x for x, count in self.counts.items() if x in ENDED and count == MOST_READ]


def longest(sql: Sql, which: Filter, order: str) -> Longest:
    live_key, ended_key = ORDERS[order]
    reads = []
    for state in which.states:
        if state in ENDED:
            key, rows = ended_key, "outcome, ended_at FROM taskqueues.ended_jobs"
            bound = f"ORDER BY ended_at DESC LIMIT {MOST_READ}"
        else:
            key, rows = live_key, "token FROM taskqueues.live_jobs"
            # Of the waiting jobs, the one that was due first has waited longest.
            bound = "" if state == RUNNING else f"ORDER BY due_at, id LIMIT {MOST_READ}"
        # OFFSET 0 makes PostgreSQL start from the index of the tags. See `search.find`.
        reads.append(f"""
            SELECT id, '{state}' AS state, {key} AS seconds FROM (
                SELECT * FROM (
                    SELECT id, attempts, due_at, started_at, {rows} WHERE {which.where(state)}
                    {"OFFSET 0" if which.tags else ""}) AS matching
                {bound}) AS job
        """)
    if not reads:
        return Longest([], Counter())
    statement = text(f"""{SETTINGS}
        WITH job AS MATERIALIZED ({" UNION ALL ".join(reads)})
        SELECT ARRAY(SELECT id FROM job ORDER BY seconds DESC NULLS LAST, id LIMIT {MOST_SORTED}),
            (SELECT json_object_agg(state, count) FROM (
                SELECT state, count(*) FROM job GROUP BY 1) AS counts)
    """)
    [(ids, counts)] = sql.fetch(statement, which.params).rows
    return Longest(ids, Counter({x: counts[x] for x in which.states if x in (counts or ())}))
