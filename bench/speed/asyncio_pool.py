"""One worker process with thousands of jobs that wait, against the queues made for asyncio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import psutil

from bench.speed import marks, ours
from bench.speed.rig import Figures, Rig, in_turn, summary
from taskqueues import enqueue_many

_ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
_PLACES, _TENANTS = 2000, 20
_SHORT_JOBS, _SHORT_PLACES, _SHORT_SECONDS = 30_000, 500, 0.02
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'timed'"


def _drain(rig: Rig, task: str, jobs: int, seconds: float, places: int) -> dict[str, float]:
    calls = [
        ours.app.signature(task, [mark, seconds], tags={"tenant": number % _TENANTS})
        for number, mark in enumerate(marks.marks_for(jobs))
    ]
    with ours.app.engine.begin() as connection:
        enqueue_many(connection, calls)
    url = f"{os.environ['TASKQUEUES_DATABASE_URL']}&application_name=timed"
    argv = ["celery", "-A", ours.APP_PATH, "worker", "-Q", "celery", "--without-mingle"]
    argv += ["--pool=asyncio", f"--concurrency={places}"]
    worker = rig.stack.role("timed", argv, "", {"TASKQUEUES_DATABASE_URL": url})
    connections = megabytes = 0.0
    while marks.count() < jobs // 100:
        time.sleep(0.5)
        rig.stack.check()
        connections = max(connections, rig.sql(_CONNECTIONS))
        megabytes = max(megabytes, psutil.Process(worker.pid).memory_info().rss / 1e6)
    rate = marks.drain_rate(jobs)
    rig.settle()
    rig.stack.retire([worker])
    return {"jobs a second": rate, "connections": connections, "MB": megabytes}


def _busy_places(rig: Rig, task: str) -> Figures:
    """By Little's law, the busy places are the rate times a job's second."""
    runs = [_drain(rig, task, 15 * _PLACES, 1, _PLACES) for _ in range(_ROUNDS)]
    return {
        "busy": statistics.median(run["jobs a second"] for run in runs) / _PLACES,
        **{name: max(run[name] for run in runs) for name in ("connections", "MB")},
    }


def _peer_rate(rig: Rig, module: str, name: str, **env: str) -> float:
    subprocess.run([sys.executable, "-m", module, name, "fill", str(_SHORT_JOBS)], check=True)
    with rig.running(module, name, "work", str(_SHORT_PLACES), count=1, **env):
        rate = marks.drain_rate(_SHORT_JOBS)
        time.sleep(0.5)
    return rate


def _short_jobs(rig: Rig) -> Figures:
    subprocess.run([sys.executable, "-m", "bench.speed.peers", "pgqueuer", "install"], check=True)
    peers: dict[str, Callable[[], float]] = {
        name: partial(_peer_rate, rig, "bench.speed.peer_asyncio", name)
        for name in ("taskiq", "saq")
    }
    peers["pgqueuer"] = partial(_peer_rate, rig, "bench.speed.peers", "pgqueuer", BENCH_BATCH="100")

    def our_rate() -> float:
        return _drain(rig, "waits", _SHORT_JOBS, _SHORT_SECONDS, _SHORT_PLACES)["jobs a second"]

    rounds = in_turn(_ROUNDS, ours=our_rate, **peers)
    return {f"to {name}": summary(rounds, "ours", name) for name in peers}


def table(rig: Rig) -> Figures:
    os.environ[ours.EVERYDAY] = "1"
    ours.add_everyday_tasks()
    rows: dict[str, Callable[[], Figures]] = {
        "jobs of 1 s": partial(_busy_places, rig, "waits"),
        "under a limit of 100 for each tenant": partial(_busy_places, rig, "waits_in_limit"),
        "jobs of 20 ms": partial(_short_jobs, rig),
    }
    only = os.environ.get("BENCH_ROWS", "").split(",")
    return {name: row() for name, row in rows.items() if any(word in name for word in only)}
