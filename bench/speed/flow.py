"""What flow control costs, and how well it uses what it allows."""

import os
import statistics
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from bench.speed import marks, ours
from bench.speed.rig import Figures, Rig, medians
from bench.speed.throughput import ours_rate
from taskqueues import enqueue_many

_JOBS, _TENANTS, _BLOCKED = 4000, 10_000, 1_000_000


def _send(calls: Iterable[Any], **options: Any) -> None:
    with ours.app.engine.begin() as connection:
        enqueue_many(connection, list(calls), **options)


def _drop(rig: Rig, task: str) -> None:
    rig.sql(f"DELETE FROM taskqueues.live_jobs WHERE task = '{task}'")
    rig.sql("VACUUM taskqueues.live_jobs")


def _among_tenants(rig: Rig) -> float:
    """Time the first jobs only, while every tenant still has some waiting."""
    arguments = [*marks.marks_for(_JOBS), *[None] * (2 * _TENANTS - _JOBS)]
    _send(
        ours.app.signature("shared", [mark], tags={"tenant": number % _TENANTS})
        for number, mark in enumerate(arguments)
    )
    with rig.worker("-Q", "celery"):
        rate = marks.drain_rate(_JOBS)
    _drop(rig, "shared")
    return rate


def _beside_blocked(rig: Rig, queue: str) -> float:
    rig.fill(ours.single, _JOBS, queue=queue)
    with rig.worker("-Q", queue):
        rate = marks.drain_rate(_JOBS)
        time.sleep(0.5)  # for the unmarked jobs after the last marked one
    return rate


def _share_of_rate(rig: Rig) -> float:
    _send(ours.app.signature("paced", [mark]) for mark in marks.marks_for(1000))
    with rig.worker("-Q", "celery"):
        rate = marks.drain_rate(1000)
        rig.settle()
    return rate / 50


def _newcomers_wait(rig: Rig) -> float:
    _send([ours.app.signature("slow")] * 20_000, tags={"tenant": "big"})
    waits = []
    with rig.worker("-Q", "celery"):
        time.sleep(8)
        for number in range(5):
            began = time.time()
            ours.app.send_task("slow", [number], tags={"tenant": number})
            waits.append(marks.wait_for(1)[number] - began)
            marks.clear()
    _drop(rig, "slow")
    return statistics.median(waits)


def flow(rig: Rig) -> Figures:
    os.environ[ours.RULES] = "1"
    ours.add_ruled_tasks()
    plain = partial(ours_rate, rig, ours.single, _JOBS)
    plain()  # its worker declares the rules
    rates = medians(plain=plain, tenants=partial(_among_tenants, rig))
    figures = {
        "share of a rate of 50/s that a backlog uses": _share_of_rate(rig),
        "seconds until a newcomer starts": _newcomers_wait(rig),
        "10,000 tenants, to none": rates["tenants"] / rates["plain"],
    }
    for _ in range(_BLOCKED // 20_000):
        _send([ours.app.signature("blocked")] * 20_000, queue="crowded")
    beside = medians(
        blocked=partial(_beside_blocked, rig, "crowded"),
        other_queue=partial(_beside_blocked, rig, "celery"),
    )
    return figures | {
        "beside a million blocked jobs, to none": beside["blocked"] / rates["plain"],
        "jobs a second": rates | beside,
    }


def unruled(rig: Rig) -> Figures:
    """Jobs without rules, while other tasks have some and while none has."""

    def rate(with_rules: bool) -> float:
        rig.sql("DELETE FROM taskqueues.task_rules")
        os.environ[ours.RULES] = "1" * with_rules
        return ours_rate(rig, ours.single, _JOBS)

    found = medians(5, beside_rules=partial(rate, True), alone=partial(rate, False))
    return {"jobs a second": found, "ratio": found["beside_rules"] / found["alone"]}
