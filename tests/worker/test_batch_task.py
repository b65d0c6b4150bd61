"""A function that takes the arguments of many jobs at once."""

import asyncio
import os
import signal
import time

import pytest
from celery import chord, current_app
from celery.local import Proxy
from sqlalchemy import text

from taskqueues import Limit, TaskQueuesError, current_job
from taskqueues.testing import drain
from tests.project import add, app, note_start, total, wait_at
from tests.support import PATIENCE, throughout, until

HAS_TASKS = True


def batch_task(**options):
    """Like `shared_task`: each test has an app of its own."""

    def declare(function):
        app.batch_task(**options)(function)
        return Proxy(lambda: current_app.tasks[f"{function.__module__}.{function.__name__}"])

    return declare


@batch_task(size=4, wait=600, bind=True)
def doubles(self, numbers):
    note_start(self, numbers)
    if "die" in numbers:
        os.kill(os.getpid(), signal.SIGKILL)
    if "retry" in numbers and not self.request.retries:
        raise self.retry(countdown=0)
    if "short" in numbers:
        return []
    return [ValueError(n) if n == -1 else 2 * n for n in numbers]


@batch_task(size=50, wait=1, autoretry_for=(OSError,), max_retries=1, default_retry_delay=0)
async def flaky(names):
    return [OSError(name) if name == "bad" else len(names) for name in names]


@batch_task(size=3, wait=600, bind=True, ignore_result=True)
def inserts(self, labels):
    note_start(self, current_job().devices)
    rows = [{"label": label} for label in labels]
    self.session.execute(text("INSERT INTO effects VALUES (:label, 'w')"), rows)
    wait_at("gate")
    return [None] * len(labels)


@batch_task(size=3, wait=600, soft_time_limit=2)
def naps(seconds):
    time.sleep(max(seconds))
    return seconds


@batch_task(size=2, wait=600, bind=True, rate_limit="1/h")
def rationed(self, labels):
    rows = [{"label": label} for label in labels]
    self.session.execute(text("INSERT INTO effects VALUES (:label, 'w')"), rows)
    return [ValueError() if label == "bad" else label for label in labels]


class Array:
    """Like NumPy's arrays and numbers, it is not JSON, and neither are its rows."""

    def __init__(self, values):
        self._values = values

    def __iter__(self):
        return map(Array, self._values)

    def tolist(self):
        return self._values


@batch_task(size=2, wait=600)
def embeds(texts):
    return Array([[len(each), 0.5] for each in texts])


@batch_task(size=2, wait=600, bind=True)
def needs_one_job(self, methods):
    if methods[0] == "replace":
        return self.replace(add.s(1, 2))
    self.update_state(state="PROGRESS", meta={"done": 1})
    return methods


def _limited(self, items):
    note_start(self, items)
    return items


# Only the roles know these tasks, so that their limits stay out of the other tests.
if os.environ.get("PROJECT_HAS_LIMITED_BATCHES"):
    for limit in (
        Limit("one", concurrency=1),
        Limit("three", concurrency=3),
        Limit("two_each", concurrency=2, per="tenant"),
    ):
        options = {"name": f"tests.{limit.name}", "limits": [limit], "shared": False}
        app.batch_task(size=10, wait=600, bind=True, **options)(_limited)


def start(world, cluster):
    """Start a relay and a worker. Until one has declared the tasks, their jobs go one by one."""
    relay = cluster.relay()
    cluster.plain_worker()
    cluster.wait_ready()
    until(lambda: world.count("batch_tasks"))
    return relay


def gathering(world):
    return world.count("live_jobs", "gathers_until IS NOT NULL")


def calls(world):
    return [start["label"] for start in world.starts()]


def test_a_full_batch_goes_at_once_and_each_job_keeps_its_own_end(app, world, cluster):
    cluster.standard()
    chained, bad = (doubles.s(1) | add.s(10)).delay(), doubles.delay(-1)
    until(lambda: world.count("jobs", "state = 'queued'") == 2)
    throughout(0.3, lambda: not calls(world))
    summed = chord([doubles.s(3), doubles.s(4)], total.s()).delay()
    assert (chained.get(PATIENCE), summed.get(PATIENCE)) == (12, 14)
    with pytest.raises(ValueError, match="-1"):
        bad.get(PATIENCE)
    assert calls(world) == [[1, -1, 3, 4]]

    retried = world.enqueue_all([doubles.s(n) for n in ("retry", 1, 2, 3)])
    assert [each.get(PATIENCE) for each in retried] == ["retryretry", 2, 4, 6]
    assert {tuple(world.outcomes(each)) for each in retried} == {("retried", "succeeded")}

    odd = app.send_task(doubles.name, [1, 2])
    for each in world.enqueue_all([doubles.s("short")] * 3):
        assert "returned 0 elements for 3 jobs" in world.reach(each, "failed").error
    assert "TypeError" in world.reach(odd, "failed").error

    _, hurried = doubles.delay(5), doubles.apply_async([6], expires=12)
    assert (hurried.get(PATIENCE), calls(world)[-1]) == (12, [5, 6])

    # These never fill their batch, and only the bad one is retried.
    good, bad = world.enqueue_all([flaky.s("good"), flaky.s("bad")])
    assert good.get(PATIENCE) == 2
    assert [world.reach(bad, "failed").attempts, world.job(good).attempts] == [2, 1]


def test_a_job_that_kills_its_batch_is_singled_out(world, cluster, configure):
    configure(max_lost_deliveries=2)
    results = world.enqueue_all([doubles.s(n) for n in (1, "die", 2, 3)])
    cluster.standard()
    world.all_ended()
    assert [world.job(each).state == "failed" for each in results] == [0, 1, 0, 0]


def test_a_job_that_overruns_a_soft_time_limit_is_singled_out(world, cluster):
    cluster.standard()
    results = world.enqueue_all([naps.s(seconds) for seconds in (0, 600, 0)])
    world.all_ended()
    assert [world.job(each).state for each in results] == ["succeeded", "failed", "succeeded"]
    assert "SoftTimeLimitExceeded" in world.job(results[1]).error


def test_explain_names_the_wait_for_company_and_a_rate_limit_counts_calls(world, cluster, cli):
    cluster.standard()
    until(lambda: world.count("presence") >= 2)
    good = rationed.delay("good")
    until(lambda: "other jobs to fill its batch" in cli("explain", good.id))
    bad = rationed.delay("bad")
    world.all_ended()
    assert (good.get(PATIENCE), world.job(bad).state) == ("good", "failed")
    assert world.effects() == {"good": 1}
    world.enqueue_all([rationed.s("late"), rationed.s("later")])
    throughout(1, lambda: len(world.effects()) == 1)


def test_a_batch_holds_one_unit_and_its_writes_commit_with_all_its_jobs(app, world, cluster):
    cluster.relay(), cluster.bot("box", "os=a", options=["--device=gpu=7", "--loglevel=WARNING"])
    first, *_ = world.enqueue_all([inserts.s(x) for x in "abc"], resources={"gpu": 1})
    until(world.starts)
    app.jobs.cancel(first.id)
    world.enqueue(inserts.s("d"), resources={"gpu": 1})
    world.open("gate")
    world.all_ended()
    assert world.effects() == dict.fromkeys("bcd", 1)
    assert calls(world) == [{"gpu": ["7"]}] * 2


def test_a_waiting_batch_outlives_its_relay_and_goes_when_full_due_or_told_to(world, cluster, cli):
    relay = start(world, cluster)
    results = world.enqueue_all([doubles.s(1), doubles.s(2), naps.s(0), embeds.s("a")])
    until(lambda: gathering(world) == 4)
    relay.signal_group(signal.SIGKILL)
    cluster.relay("second")
    one, two, nap, embedding = results

    world.enqueue_all([doubles.s(3), doubles.s(4)])
    assert (one.get(PATIENCE), two.get(PATIENCE)) == (2, 4)
    assert calls(world) == [[1, 2, 3, 4]]

    assert gathering(world) == 2
    cli("jobs", "run-now", nap.id)
    assert nap.get(PATIENCE) == 0

    assert gathering(world) == 1
    world.advance(600)
    assert embedding.get(PATIENCE) == [1, 0.5]


def test_a_batch_that_fills_a_concurrency_limit_does_not_wait(app, world, cluster):
    cluster.env["PROJECT_HAS_LIMITED_BATCHES"] = "1"
    start(world, cluster)

    def batches_of(name, sent, expected):
        before = len(calls(world))
        jobs = [app.signature(f"tests.{name}", [number]) for number in range(sent)]
        for result in world.enqueue_all(jobs, tags={"tenant": "acme"})[:expected]:
            result.get(PATIENCE)
        return calls(world)[before:]

    assert batches_of("one", 2, 2) == [[0], [1]]
    assert batches_of("three", 6, 6) == [[0, 1, 2], [3, 4, 5]]
    # The last job waits, since its batch has room for more.
    assert batches_of("two_each", 5, 4) == [[0, 1], [2, 3]]


def test_an_array_is_a_list_and_what_needs_a_single_job_is_refused_by_name(world, cluster):
    start(world, cluster)
    results = world.enqueue_all([embeds.s("a"), embeds.s("abc")])
    assert [each.get(PATIENCE) for each in results] == [[1, 0.5], [3, 0.5]]

    for method in ("replace", "update_state"):
        alone, chained = needs_one_job.s(method), needs_one_job.s(method) | add.s(1)
        for result in world.enqueue_all([alone, chained]):
            with pytest.raises(TaskQueuesError, match=f"cannot call self.{method}"):
                result.get(PATIENCE)


def test_it_is_a_task_of_one_argument_elsewhere(app, world):
    assert (doubles(2), doubles.apply([3]).get()) == (4, 6)
    assert (asyncio.run(flaky("good")), flaky.apply(["good"]).get()) == (1, 1)
    result = doubles.delay(4)
    drain()
    assert result.get(PATIENCE) == 8
    with pytest.raises(TypeError):
        doubles.delay(1, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 501}, "size is 501"),
        ({"size": 2, "wait": -1}, "wait is -1"),
        ({"size": 2, "wait": 601}, "between 0 and 600"),
        ({"size": 2, "atomic": True}, "cannot have atomic"),
        ({"size": 2, "bind": True}, r"takes \(items\), but is called with \(self, items\)"),
        ({"size": 2, "outbox": False}, "only jobs"),
    ],
)
def test_refused_declarations(app, options, message):
    with pytest.raises(TaskQueuesError, match=message):
        app.batch_task(**options)(lambda items: items)
