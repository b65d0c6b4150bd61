"""From a producer's commit to the start of the task."""

import itertools
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.speed import marks, ours, plain
from bench.speed.rig import Figures, Rig, medians
from taskqueues import enqueue, enqueue_many

_SAMPLES = 200
_new_kinds = itertools.count()


def commit(mark: int, dimensions: dict[str, Any] | None) -> float:
    with ours.app.engine.connect() as connection:
        enqueue(connection, ours.short.s(mark), dimensions=dimensions)
        began = time.time()
        connection.commit()
    return began


def _publish(mark: int) -> float:
    began = time.time()
    plain.single.delay(mark)
    return began


def milliseconds(send: Callable[[int], float], samples: int, pause: float) -> list[float]:
    """Send jobs one at a time, after one that shows the worker to be up."""
    send(0)
    marks.wait_for(1)
    marks.clear()
    began = []
    for mark in range(samples):
        time.sleep(pause * random.uniform(0.5, 1.5))
        began.append(send(mark))
    started = marks.wait_for(samples)
    marks.clear()
    return [(started[mark] - at) * 1000 for mark, at in enumerate(began)]


def new_kind(rig: Rig) -> Figures:
    def stock(mark: int) -> float:
        began, queue = time.time(), f"new{next(_new_kinds)}"
        plain.app.control.add_consumer(queue)
        plain.single.apply_async([mark], queue=queue)
        marks.wait_for(mark + 1 if mark else 1)
        return began

    with rig.worker("--dimension=pool=p0", *(f"--dimension=novel={n}" for n in range(20))):
        kinds = iter(range(20))
        found = milliseconds(lambda n: commit(n, {"pool": "p0", "novel": next(kinds)}), 15, 0.7)
    with rig.plain_worker():
        milliseconds(_publish, 1, 0)  # a worker that is still starting misses a broadcast
        theirs = milliseconds(stock, 15, 1)
    median = {"ours": statistics.median(found), "add_consumer": statistics.median(theirs)}
    return {"median ms": median, "ratio": median["ours"] / median["add_consumer"]}


def many_queues(rig: Rig) -> Figures:
    kinds = [{"pool": "wide", "a": a, "b": b} for a in range(50) for b in range(30)]
    for kind in kinds:
        ours.app.matcher.assert_task(kind)
    ours.app.matcher.assert_task({"pool": "narrow"})
    rig.settle()
    wide = [f"--dimension={key}={n}" for key in "ab" for n in range(50)]

    def rate(busy: list[dict[str, Any]], *flags: str) -> float:
        jobs = marks.marks_for(4000)
        random.Random(1).shuffle(jobs)
        with ours.app.engine.begin() as connection:
            for number, kind in enumerate(busy):
                share = jobs[number :: len(busy)]
                enqueue_many(connection, map(ours.single.s, share), dimensions=kind)
        with rig.worker(*flags):
            found = marks.drain_rate(len(jobs))
            rig.wait_until_none("taskqueues.live_jobs WHERE queued_at IS NOT NULL")
        return found

    found = medians(
        wide=lambda: rate(kinds[::75], "--dimension=pool=wide", *wide),
        one_queue=lambda: rate([{"pool": "narrow"}], "--dimension=pool=narrow"),
    )
    return {"jobs a second": found, "ratio": found["wide"] / found["one_queue"]}
