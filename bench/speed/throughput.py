"""Draining a backlog of no-op jobs, and filling one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import text
from sqlalchemy.orm import Session

from bench.speed import marks, ours, plain
from bench.speed.rig import Figures, Rig, in_turn, medians, microseconds, summary
from taskqueues import enqueue, enqueue_many

_FEW, _MANY = 4000, 30_000
# These measures last seconds, and a shared machine's speed changes as quickly.
_RUNS = int(os.environ.get("BENCH_ROUNDS", "7"))


def ours_rate(
    rig: Rig, task: object, jobs: int, *options: str, args: Sequence[object] = ()
) -> float:
    rig.fill(task, jobs, *args)
    with rig.worker("-Q", "celery", *options):
        rate = marks.drain_rate(jobs)
        rig.settle()
    return rate


def _publish(jobs: int, task: Any = plain.single, args: Sequence[object] = ()) -> float:
    began = time.perf_counter()
    with plain.app.producer_or_acquire() as producer:
        for mark in marks.marks_for(jobs):
            task.apply_async([mark, *args], producer=producer)
    return jobs / (time.perf_counter() - began)


def plain_rate(
    rig: Rig,
    task: object = plain.single,
    jobs: int = _FEW,
    *options: str,
    args: Sequence[object] = (),
) -> float:
    _publish(jobs, task, args)
    with rig.plain_worker(*options):
        rate = marks.drain_rate(jobs)
    plain.app.control.purge()
    return rate


def dramatiq_rate(rig: Rig) -> float:
    module = "bench.speed.peer_dramatiq"
    subprocess.run([sys.executable, "-m", module, str(_MANY)], check=True)
    with rig.running("dramatiq", module, "--processes=2"):
        rate = marks.drain_rate(_MANY)
        time.sleep(0.5)
    return rate


def _peer(*argv: str) -> None:
    subprocess.run([sys.executable, "-m", "bench.speed.peers", *argv], check=True)


def _peer_rate(rig: Rig, name: str, jobs: int, processes: int, batch: int = 0) -> float:
    _peer(name, "fill", str(jobs))
    with rig.running("bench.speed.peers", name, "work", count=processes, BENCH_BATCH=str(batch)):
        rate = marks.drain_rate(jobs)
        time.sleep(0.5)  # for the unmarked jobs after the last marked one
    return rate


def batch_task(rig: Rig) -> Figures:
    _peer("pgqueuer", "install")
    rounds = in_turn(
        _RUNS,
        ours=partial(ours_rate, rig, ours.at_once, 2 * _MANY),
        batches_of_100=partial(_peer_rate, rig, "pgqueuer", 2 * _MANY, 2, 100),
        batches_of_500=partial(_peer_rate, rig, "pgqueuer", 2 * _MANY, 2, 500),
    )
    return {
        "to PgQueuer with batches of 100": summary(rounds, "ours", "batches_of_100"),
        "and of 500": summary(rounds, "ours", "batches_of_500"),
    }


def producers(rig: Rig) -> Figures:
    rig.sql("CREATE TABLE bare (id bigserial PRIMARY KEY, payload text)")
    insert = text("INSERT INTO bare (payload) VALUES (:payload)")
    # Nobody serves these, so that no worker competes for the cores.
    needs = {"os": "none"}

    def each(write: Callable[[Session, int], object], commit: bool) -> float:
        def once(number: int) -> None:
            write(session, number)
            if commit:
                session.commit()

        with Session(ours.app.engine) as session:
            cost = microseconds(once)
            session.commit()
        return cost

    def many() -> float:
        signatures = [ours.single.s(number) for number in range(10_000)]
        began = time.perf_counter()
        with Session(ours.app.engine) as session, session.begin():
            enqueue_many(session, signatures, dimensions=needs)
        return len(signatures) / (time.perf_counter() - began)

    def bare(session: Session, number: int) -> object:
        return session.execute(insert, {"payload": f"[{number}]"})

    def job(session: Session, number: int) -> object:
        return enqueue(session, ours.single.s(number), dimensions=needs)

    costs = medians(
        _RUNS,
        enqueue=partial(each, job, False),
        insert=partial(each, bare, False),
        enqueue_and_commit=partial(each, job, True),
        insert_and_commit=partial(each, bare, True),
    )
    rates = medians(_RUNS, enqueue_many=many, plain=partial(_publish, 2000))
    return {
        "microseconds": costs,
        "jobs a second": rates,
        "enqueue to a bare INSERT": costs["enqueue"] / costs["insert"],
        "to the first, both with their commit": costs["enqueue_and_commit"]
        / costs["insert_and_commit"],
        "enqueue_many to plain Celery": rates["enqueue_many"] / rates["plain"],
    }
