"""Flower's pages and a bulk retry, with a million jobs."""

import re
import time
import urllib.request
from functools import partial

from bench.speed import ours
from bench.speed.rig import Figures, Rig, medians
from taskqueues import enqueue_many

_JOBS, _PART = 1_000_000, 20_000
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
_PATHS = (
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
    rig.sql("VACUUM ANALYZE")
    base = start_flower(rig)
    pages = medians(**{path: partial(milliseconds_for, base + path) for path in _PATHS})
    began = time.perf_counter()
    retried = ours.app.jobs.retry_many(error="no answer")
    return {"ms": pages, "retried": retried, "a second": retried / (time.perf_counter() - began)}
