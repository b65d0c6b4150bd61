"""Conditions that are hard on a queue in PostgreSQL."""

import os
import time
from collections.abc import Callable
from functools import partial

from bench.speed import ours, tracing
from bench.speed.rig import Figures, Rig, medians
from bench.speed.throughput import ours_rate, plain_rate
from taskqueues import enqueue_many

_QUEUES = 5000


def open_transaction(rig: Rig) -> Figures:
    """While it is open, PostgreSQL can remove no row that the jobs leave behind."""

    def late_rate() -> float:
        ours_rate(rig, ours.short, 180_000)
        return ours_rate(rig, ours.short, 30_000)

    def beside_one() -> float:
        with ours.app.engine.connect() as connection:
            connection.exec_driver_sql("SELECT pg_current_xact_id()")
            rate = late_rate()
        rig.sql("VACUUM")
        return rate

    found = medians(usual=late_rate, beside_one=beside_one)
    return {"jobs a second": found, "ratio": found["beside_one"] / found["usual"]}


def new_queues(rig: Rig) -> Figures:
    rounds = iter(range(100))

    def seconds(kinds: list[dict[str, int]]) -> float:
        turn = next(rounds)
        calls = [ours.single.s().set(dimensions={**kind, "round": turn}) for kind in kinds * 2]
        with ours.app.engine.begin() as connection:
            enqueue_many(connection, calls)
        began = time.perf_counter()
        rig.wait_until_none("taskqueues.live_jobs WHERE routed")
        took = time.perf_counter() - began
        rig.settle()
        rig.sql("DELETE FROM taskqueues.queues")
        return took

    with rig.worker(*(f"--dimension={key}={n}" for key in ("a", "b", "round") for n in range(100))):
        seconds([{"a": 0}])
        many = [{"a": number // 100, "b": number % 100} for number in range(_QUEUES)]
        found = medians(many=partial(seconds, many), one=partial(seconds, [{"a": 0}] * _QUEUES))
    return {"seconds": found, "ratio": found["many"] / found["one"]}


def connections(rig: Rig) -> Figures:
    def count() -> int:
        return int(rig.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'wide'"))

    url = f"{os.environ['TASKQUEUES_DATABASE_URL']}&application_name=wide"
    argv = ("celery", "-A", ours.APP_PATH, "worker", "--concurrency=32", "-Q", "celery")
    worker = rig.stack.role("wide", argv, "", {"TASKQUEUES_DATABASE_URL": url})
    for _ in range(32):
        ours.long.delay()
    rig.wait_until_none("taskqueues.live_jobs WHERE task = 'long' AND token IS NULL")
    counts = []
    for _ in range(30):
        time.sleep(1)
        counts.append(count())
    worker.kill()
    rig.stack.retire([worker])
    return {"most in the first 5 seconds": max(counts[:5]), "most after that": max(counts[5:])}


def traced(rig: Rig) -> Figures:
    def microseconds(rate: Callable[[], float], library: str) -> float:
        os.environ[tracing.VARIABLE] = library
        return 1e6 / rate()

    rates = {
        "plain": partial(plain_rate, rig),
        "single": partial(ours_rate, rig, ours.single, 4000),
        "in sets": partial(ours_rate, rig, ours.short, 20_000),
    }
    found = medians(
        **{
            f"{name} {library}".strip(): partial(microseconds, rate, library)
            for name, rate in rates.items()
            for library in ("", *tracing.LIBRARIES)
        }
    )
    added = {
        f"{name} {library}": found[f"{name} {library}"] - found[name]
        for name in rates
        for library in tracing.LIBRARIES
    }
    return {"microseconds a job": found, "added": added}
