"""Flower's pages and a bulk retry, with a million jobs and a full history. What history costs."""

import re
import time
import urllib.request
from functools import partial

from bench.speed import ours
from bench.speed.rig import Figures, Rig, medians
from bench.speed.throughput import ours_rate
from taskqueues import enqueue_many
from taskqueues.matching import pools
from taskqueues.store.stats.record import COMMIT_SECONDS, record

_JOBS, _PART, _BACKLOG = 1_000_000, 20_000, 100_000
_TRACEBACK = "Traceback:" + '\n  File "/srv/app/tasks.py", line 7, in call\n    step()' * 12
# Running them would take an hour. Of every ten, four stay pending, three succeed and three fail.
_END = f"""
    WITH gone AS (DELETE FROM taskqueues.live_jobs WHERE mod(generation, 10) < 6 RETURNING *)
    INSERT INTO taskqueues.ended_jobs (
        id, task, state, queue, due_at, attempts, lost, outcome, worker, started_at, ended_at,
        error, cause)
    SELECT id, task, state, queue, due_at, 1, 0, state, 'w' || mod(generation, 100), due_at, due_at,
        '{_TRACEBACK}' || chr(10) || cause || ' ' || generation, cause
    FROM gone, LATERAL (
        SELECT CASE WHEN mod(generation, 10) < 3 THEN 'failed' ELSE 'succeeded' END AS state,
            CASE WHEN mod(generation, 10) < 3 THEN 'OSError: no answer for order' END AS cause
    ) AS drawn
"""
# Each of 500 tasks, 50 queues and 10 pools has had jobs in every minute, with times of every size
# within a factor of 30.
_FILL_HISTORY = """
    INSERT INTO taskqueues.stats_cursor VALUES (true, now())
    ON CONFLICT (is_only) DO UPDATE SET recorded_until = now();
    DELETE FROM taskqueues.stats;
    INSERT INTO taskqueues.stats
    SELECT kind, step, to_timestamp((floor(date_part('epoch', now()) / step) - back) * step),
        kind || number, NULL, step, 1, 0, 0, step, spread, spread, 60, 60, 5, 1
    FROM (VALUES ('task', 500), ('queue', 50), ('pool', 10)) AS kinds (kind, names),
        (VALUES (60, 31 * 60), (3600, 16 * 24), (86400, 70)) AS steps (step, kept),
        generate_series(0, kept) AS back, generate_series(1, names) AS number,
        LATERAL (SELECT CAST(
            repeat(lpad(CAST(step / 20 AS text), 12, '0'), 20) || repeat('0', 12 * mod(number, 40))
            AS numeric) AS spread) AS histogram
    ORDER BY back * step DESC
"""
_HISTORY = [
    f"/history?since={since}&{more}"
    for since in ("1h", "6h", "1d", "7d", "30d")
    for more in ("compare=1d", "name=task7")
]
_PATHS = (
    *_HISTORY,
    *("/history?by=pool&compare=7d", "/jobs?sort=ran", "/jobs?sort=waited", "/jobs?pool=absent"),
    *("/queues", "/jobs", "/failures", "/limits", "/schedules", "/metrics"),
    *("/jobs?error=absent", "/jobs?task=absent", "/jobs?worker=w7", "/jobs?tags=tenant%3D7"),
    *("/jobs?tags=tenant%3Dabsent", "/jobs?since=1s", "/actions/retry-many?error=no+answer"),
    *("/bots", "/jobs?state=pending", "/jobs?since=1d", "/actions/cancel-many?queue=nobody"),
    *("/jobs?sort=waited", "/jobs?sort=ran", "/jobs?queue=nobody&sort=waited"),
    *("/jobs?pool=queue:nobody&sort=ran", "/jobs?waiting_for=absent", "/jobs?running_over=1h"),
)


def start_flower(rig: Rig) -> str:
    flower = rig.stack.flower()
    flower.wait_ready()
    time.sleep(8)  # for its first snapshot
    return str(re.findall(r"Flower is at (\S+)/queues", flower.output())[0])


def milliseconds_for(url: str) -> float:
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        page.read()
    return (time.perf_counter() - began) * 1000


def operating(rig: Rig) -> Figures:
    for tenant in range(_JOBS // _PART):
        with ours.app.engine.begin() as connection:
            calls = [ours.single.s()] * _PART
            enqueue_many(connection, calls, queue="nobody", tags={"tenant": tenant})
    rig.sql(_END)
    rig.sql(_FILL_HISTORY)
    rig.sql("VACUUM ANALYZE")
    megabytes = rig.sql("SELECT pg_total_relation_size('taskqueues.stats') / 2 ^ 20")
    base = start_flower(rig)
    pages = medians(**{path: partial(milliseconds_for, base + path) for path in _PATHS})
    began = time.perf_counter()
    retried = ours.app.jobs.retry_many(error="no answer")
    rate = retried / (time.perf_counter() - began)
    return {"ms": pages, "retried": retried, "a second": rate, "history MB": megabytes}


def history(rig: Rig) -> Figures:
    """Time the recording of the fastest backlog, as a share of the time that its jobs took."""
    rig.stack.retire([role for role in rig.stack.roles if role.name == "beat"])
    db, shares = ours.app._parts.db, []
    for _ in range(3):
        record(db, pools.describe, {})
        seconds = _BACKLOG / ours_rate(rig, ours.short, _BACKLOG)
        time.sleep(COMMIT_SECONDS)
        began = time.perf_counter()
        record(db, pools.describe, {})
        shares.append(100 * (time.perf_counter() - began) / seconds)
    recorded = rig.sql(
        "SELECT sum(succeeded) FROM taskqueues.stats WHERE kind = 'task' AND step = 86400"
    )
    return {"percent": shares, "recorded": int(recorded)}
