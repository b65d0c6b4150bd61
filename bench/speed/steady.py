"""Ten minutes of as much load as one worker can take, with pruning."""

import time

from bench.speed import ours
from bench.speed.rig import Figures, Rig
from taskqueues import enqueue_many

ENVIRONMENT = {"TASKQUEUES_KEEP_SUCCEEDED_SECONDS": "30", "TASKQUEUES_PRUNE_SECONDS": "10"}

_MINUTES = 10
_BACKLOG = 3000
_WAITING = "count(*) FROM taskqueues.live_jobs WHERE token IS NULL"
_MEGABYTES = """
    SELECT CAST(sum({size}('taskqueues.' || name)) AS float8) / 2 ^ 20
    FROM unnest(ARRAY['payloads', 'live_jobs', 'ended_jobs']) AS name
"""


def steady(rig: Rig) -> Figures:
    rates, tables, indexes = [], [], []
    sent = done = 0
    with rig.worker("-Q", "celery"):
        ours.single.delay()
        rig.settle()
        for _ in range(_MINUTES):
            began, done_before = time.monotonic(), done
            while time.monotonic() < began + 60:
                waiting = rig.sql(f"SELECT {_WAITING}")
                done = sent - waiting
                with ours.app.engine.begin() as connection:
                    sent += len(enqueue_many(connection, [ours.single.s()] * (_BACKLOG - waiting)))
                time.sleep(0.5)
            rates.append((done - done_before) / (time.monotonic() - began))
            tables.append(rig.sql(_MEGABYTES.format(size="pg_table_size")))
            indexes.append(rig.sql(_MEGABYTES.format(size="pg_indexes_size")))
    return {
        "jobs a second, by minute": rates,
        "table MB, by minute": tables,
        "index MB, by minute": indexes,
        "last minute to first": rates[-1] / rates[0],
    }
