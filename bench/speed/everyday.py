"""Everyday work, each kind against plain Celery in the same run."""

import os
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from celery import Celery, chain

from bench.speed import latency, marks, ours, plain, throughput
from bench.speed.rig import Figures, Rig, in_turn, microseconds, summary
from taskqueues import enqueue_many

_ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
# With this variable, only the rows whose names contain one of its comma-separated words are run.
_ONLY = os.environ.get("BENCH_ROWS", "").split(",")
_TENANTS = 20


class Call(NamedTuple):
    task: str
    args: Sequence[object] = ()
    # Only our side gets these.
    options: Mapping[str, Any] = {}
    priority: int = 0


class Backlog(NamedTuple):
    call_for: Callable[[int], Call]
    jobs: int = 30_000
    plain_jobs: int = 4000
    processes: int = 2


class Setup(NamedTuple):
    events: bool = False
    is_routed: bool = False

    @property
    def options(self) -> dict[str, Any]:
        return {"dimensions": {"os": "Linux"}} if self.is_routed else {}

    def worker(self, rig: Rig, processes: int = 2) -> Any:
        source = "--dimension=os=Linux" if self.is_routed else "--queues=celery"
        return rig.worker(source, *self._flags(processes))

    def plain_worker(self, rig: Rig, processes: int = 2) -> Any:
        return rig.plain_worker(*self._flags(processes))

    def _flags(self, processes: int) -> list[str]:
        return [f"--concurrency={processes}", *(["--task-events"] if self.events else [])]


def _for_tenant(task: str, number: int) -> Call:
    return Call(task, options={"tags": {"tenant": number % _TENANTS}})


_INTERLEAVED = Backlog(lambda n: Call(f"short{n % 8}"))
_BACKLOGS = {
    "one short task": Backlog(lambda _: Call("short0")),
    "eight short tasks, interleaved": _INTERLEAVED,
    "each with a key": Backlog(lambda n: Call("short0", options={"key": str(n)})),
    "20 tenants under fair_by": Backlog(partial(_for_tenant, "by_tenant")),
    "20 tenants under a limit with room": Backlog(partial(_for_tenant, "with_room"), 20_000),
    "batch_size=1": Backlog(lambda _: Call("single"), 5000),
    "each writes a row": Backlog(lambda _: Call("writes"), 3000, 3000),
    "20 ms of sleep, 8 processes": Backlog(lambda _: Call("sleeps", [0.02]), 2000, 2000, 8),
}


def _our_rate(rig: Rig, setup: Setup, backlog: Backlog) -> float:
    signatures = [
        ours.app.signature(task, [mark, *args], priority=priority, **options)
        for number, mark in enumerate(marks.marks_for(backlog.jobs))
        for task, args, options, priority in [backlog.call_for(number)]
    ]
    with ours.app.engine.begin() as connection:
        enqueue_many(connection, signatures, **setup.options)
    with setup.worker(rig, backlog.processes):
        rate = marks.drain_rate(backlog.jobs)
        rig.wait_until_none("taskqueues.live_jobs WHERE due_at <= now()")
    rig.sql("VACUUM taskqueues.live_jobs, taskqueues.permits")
    return rate


def _plain_rate(rig: Rig, setup: Setup, backlog: Backlog) -> float:
    with plain.app.producer_or_acquire() as producer:
        for number, mark in enumerate(marks.marks_for(backlog.plain_jobs)):
            task, args, _, priority = backlog.call_for(number)
            plain.app.tasks[task].apply_async([mark, *args], priority=priority, producer=producer)
    with setup.plain_worker(rig, backlog.processes):
        rate = marks.drain_rate(backlog.plain_jobs)
    plain.app.control.purge()
    return rate


def _drain(rig: Rig, setup: Setup, backlog: Backlog) -> Figures:
    rounds = in_turn(
        _ROUNDS,
        ours=partial(_our_rate, rig, setup, backlog),
        plain=partial(_plain_rate, rig, setup, backlog),
    )
    return summary(rounds, "ours", "plain")


def _chains(rig: Rig, setup: Setup) -> Figures:
    def steps_a_second(app: Celery, **options: Any) -> float:
        canvas = chain(app.tasks["step"].si(number).set(**options) for number in range(100))
        began = time.perf_counter()
        canvas.delay().get(60)
        return 100 / (time.perf_counter() - began)

    measures = {
        "ours": partial(steps_a_second, ours.app, **setup.options),
        "plain": partial(steps_a_second, plain.app),
    }
    with setup.worker(rig), setup.plain_worker(rig):
        in_turn(2, **measures)
        return summary(in_turn(5 * _ROUNDS, **measures), "ours", "plain")


def _delays(rig: Rig, setup: Setup) -> Figures:
    def calls_a_second(app: Celery, **options: Any) -> float:
        task = app.tasks["short0"]
        return 1e6 / microseconds(lambda _: task.apply_async([None], **options), 300)

    rounds = in_turn(
        7 * _ROUNDS,
        ours=partial(calls_a_second, ours.app, **setup.options),
        plain=partial(calls_a_second, plain.app),
    )
    ours.app.jobs.cancel_many(task="short0")
    plain.app.control.purge()
    return summary(rounds, "ours", "plain")


def _starts(rig: Rig, setup: Setup) -> Figures:
    """The figure is 1 over the median time, so that more is better here too."""

    def send(app: Celery, options: dict[str, Any], mark: int) -> float:
        began = time.time()
        app.tasks["short0"].apply_async([mark], **options)
        return began

    def measure(worker: Callable[[Rig], Any], app: Celery, options: dict[str, Any]) -> float:
        with worker(rig):
            found = latency.milliseconds(partial(send, app, options), 150, 0.025)
        return 1000 / statistics.median(found)

    rounds = in_turn(
        _ROUNDS,
        ours=partial(measure, setup.worker, ours.app, setup.options),
        plain=partial(measure, setup.plain_worker, plain.app, {}),
    )
    return summary(rounds, "ours", "plain")


def _prepare(rig: Rig) -> None:
    os.environ[ours.EVERYDAY] = "1"
    ours.add_everyday_tasks()
    rig.sql("CREATE TABLE bench_rows (id bigserial PRIMARY KEY, number int)")


def table(rig: Rig, setup: Setup = Setup()) -> Figures:  # noqa: B008 - it is immutable
    _prepare(rig)
    rows = {name: partial(_drain, rig, setup, each) for name, each in _BACKLOGS.items()} | {
        "a chain of 100": partial(_chains, rig, setup),
        ".delay()": partial(_delays, rig, setup),
        "from .delay() to the start": partial(_starts, rig, setup),
    }
    return {name: row() for name, row in rows.items() if any(word in name for word in _ONLY)}


def far_away(rig: Rig) -> Figures:
    """As on a managed database: a millisecond is added to each flush and each round trip."""
    rig.add_a_millisecond()
    return table(rig)


def against_dramatiq(rig: Rig) -> Figures:
    _prepare(rig)
    rounds = in_turn(
        2 * _ROUNDS,
        ours=partial(_our_rate, rig, Setup(), _INTERLEAVED),
        dramatiq=partial(throughput.dramatiq_rate, rig),
    )
    return summary(rounds, "ours", "dramatiq")


def _random_backlog(seed: int) -> Backlog:
    """Draw a mix of tasks, durations, tenants, priorities, failures and results."""
    draw = random.Random(seed)
    kinds = {
        "short": draw.uniform(1, 10),
        "keyed": draw.choice([0, 1, 5]),
        "by_tenant": draw.choice([0, 1, 5]),
        "with_room": draw.choice([0, 1, 5]),
        "returns": draw.choice([0, 1, 5]),
        "writes": draw.choice([0, 0.3, 2]),
        "fails": draw.choice([0, 0.05, 1]),
        "retries": draw.choice([0, 0.05, 0.5]),
        "sleeps": draw.choice([0, 0.02, 0.5]),
    }
    tenants, priorities = draw.choice([3, 20, 300]), draw.choice([[0], [0, 3], [0, 3, 6, 9]])

    def call_for(number: int) -> Call:
        its = random.Random(seed * 10**6 + number)
        [kind] = its.choices(list(kinds), list(kinds.values()))
        call = Call(kind, options={"tags": {"tenant": int(tenants * its.random() ** 2)}})
        if kind == "short":
            call = call._replace(task=f"short{its.randrange(8)}")
        elif kind == "keyed":
            call = Call("short0", options={"key": str(number)})
        elif kind == "sleeps":
            call = call._replace(args=[min(its.lognormvariate(-6, 1.5), 0.5)])
        return call._replace(priority=its.choice(priorities))

    return Backlog(call_for, 10_000)


def mixes(rig: Rig) -> Figures:
    _prepare(rig)
    first = int(os.environ.get("BENCH_SEED", "0"))
    return {
        f"seed {seed}": _drain(rig, Setup(), _random_backlog(seed))
        for seed in range(first, first + 8)
    }
