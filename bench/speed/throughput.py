"""Draining a backlog of no-op jobs, and filling one."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import text
from sqlalchemy.orm import Session

from bench.speed import marks, ours, plain
from bench.speed.rig import Figures, Rig, medians, microseconds
from taskqueues import enqueue, enqueue_many

_FEW, _MANY = 4000, 30_000
# These measures last seconds, and a shared machine's speed changes as quickly.
_RUNS = 7


def ours_rate(rig: Rig, task: object, jobs: int, *options: str) -> float:
    rig.fill(task, jobs)
    with rig.worker("-Q", "celery", *options):
        rate = marks.drain_rate(jobs)
        rig.settle()
    return rate


def _publish(jobs: int) -> float:
    began = time.perf_counter()
    with plain.app.producer_or_acquire() as producer:
        for mark in marks.marks_for(jobs):
            plain.single.apply_async([mark], producer=producer)
    return jobs / (time.perf_counter() - began)


def plain_rate(rig: Rig, *options: str) -> float:
    _publish(_FEW)
    with rig.plain_worker(*options):
        rate = marks.drain_rate(_FEW)
    plain.app.control.purge()
    return rate


def _peer(*argv: str) -> None:
    subprocess.run([sys.executable, "-m", "bench.speed.peers", *argv], check=True)


def _peer_rate(rig: Rig, name: str, jobs: int, processes: int, batch: int = 0) -> float:
    _peer(name, "fill", str(jobs))
    with rig.running("bench.speed.peers", name, "work", count=processes, BENCH_BATCH=str(batch)):
        rate = marks.drain_rate(jobs)
        time.sleep(0.5)  # for the unmarked jobs after the last marked one
    return rate


def single(rig: Rig) -> Figures:
    _peer("procrastinate", "install")
    found = medians(
        _RUNS,
        ours=partial(ours_rate, rig, ours.single, _FEW),
        plain=partial(plain_rate, rig),
        procrastinate=partial(_peer_rate, rig, "procrastinate", _FEW, 2),
        ours_with_4=partial(ours_rate, rig, ours.single, _FEW, "--concurrency=4"),
        plain_with_4=partial(plain_rate, rig, "--concurrency=4"),
    )
    return {
        "jobs a second": found,
        "to plain Celery": found["ours"] / found["plain"],
        "the same with pools of 4": found["ours_with_4"] / found["plain_with_4"],
        "to procrastinate": found["ours"] / found["procrastinate"],
    }


def batched(rig: Rig) -> Figures:
    _peer("pgqueuer", "install")
    found = medians(
        _RUNS,
        ours=partial(ours_rate, rig, ours.batched, _MANY),
        pgqueuer_default=partial(_peer_rate, rig, "pgqueuer", _MANY // 2, 1, 10),
        pgqueuer_tuned=partial(_peer_rate, rig, "pgqueuer", _MANY, 2, 100),
    )
    return {
        "jobs a second": found,
        "to pgqueuer, one process, batches of 10": found["ours"] / found["pgqueuer_default"],
        "to pgqueuer, two, batches of 100": found["ours"] / found["pgqueuer_tuned"],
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
