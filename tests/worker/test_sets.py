"""Many jobs in one message."""

import ctypes
import re
import signal
import time

import pytest
from celery import shared_task
from celery.worker.request import Request

from taskqueues import TaskQueuesError, enqueue_many
from taskqueues.store.dispatch import batches, lanes
from taskqueues.worker.pool.timings import TaskTimings
from tests.celery_hooks.test_workers import events_of
from tests.project import add, batched, effect, note_start, sleeps
from tests.support import PATIENCE, until

HAS_TASKS = True


def fill(world, hows, **options):
    with world.app.engine.begin() as connection:
        signatures = [batched.s(str(n), how) for n, how in enumerate(hows)]
        return enqueue_many(connection, signatures, **options)


def test_each_job_of_a_pack_keeps_its_own_state(app, world, cluster):
    hows = [None, "session", "fail", "retry", None, None, None] + [None] * 18
    results = fill(world, hows, headers={"tenant": "a"}, dimensions={"os": "a"})
    chained = world.enqueue(batched.s("first") | effect.si("second"), dimensions={"os": "a"})
    app.matcher.assert_bot({"id": "not a worker", "os": "a"})
    cluster.relay()
    queue = world.reach(chained.parent, "queued").queue
    until(lambda: world.redis.llen(queue) == 3)
    world.redis.lpush(queue, *world.redis.lrange(queue, 0, -1))
    app.jobs.cancel(results[4].id)
    world.sql("UPDATE taskqueues.payloads SET body = '?' WHERE id = :id", id=results[5].id)
    cluster.bot("b", "os=a")
    world.all_ended()

    states = [world.job(result).state for result in results]
    assert states[:6] == ["succeeded", "succeeded", "failed", "succeeded", "cancelled", "failed"]
    assert set(states[6:]) == {"succeeded"}
    assert results[0].get() == ["0", results[0].id, {"tenant": "a"}]
    assert world.effects() == {"1": 1, "second": 1}
    assert len(world.starts()) == 25 - 2 + 1 + 2
    assert world.enqueue(batched.s("lone"), dimensions={"os": "a"}).get(PATIENCE)[0] == "lone"


def test_a_death_in_a_pack_costs_only_the_culprit(world, cluster, configure):
    configure(max_lost_deliveries=1)
    results = fill(world, ["session", None, "die", "session", None])
    cluster.standard()
    world.all_ended()
    assert [world.job(result).state == "failed" for result in results] == [0, 0, 1, 0, 0]
    assert world.effects() == {"0": 1, "3": 1}
    assert [world.job(result).attempts for result in results] == [1] * 5
    assert len(world.starts()) == 5


def test_a_pack_outlives_a_wipe_and_its_worker(world, cluster, configure):
    configure(lease_seconds=2)
    long, *rest = fill(world, ["wait", *["session"] * 9])
    cluster.relay()
    until(lambda: world.redis.llen("celery") == 1)
    world.redis.flushall()
    first = cluster.plain_worker("first", "--concurrency=1")
    until(lambda: world.redis.llen("celery") == 9)
    assert {(job.state, job.attempts, job.worker) for job in map(world.job, rest)} == {
        ("queued", 0, None)
    }
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    world.all_ended()
    assert world.effects() == {str(n): 1 for n in range(1, 10)}
    assert world.outcomes(long) == ["lost", "succeeded"]


@pytest.mark.parametrize("limit", ["--time-limit=1", "--soft-time-limit=1"])
def test_a_time_limit_fails_only_the_job_that_overruns_it(world, cluster, limit):
    results = fill(world, ["session", "wait", "session"])
    cluster.standard(limit)
    world.all_ended()
    assert [world.job(result).state for result in results] == ["succeeded", "failed", "succeeded"]
    assert re.search("TimeLimitExceeded", world.job(results[1]).error)
    assert world.effects() == {"0": 1, "2": 1}


def test_a_size_past_the_limit_is_refused(app):
    oversized = app.task(add.run, name="oversized", batch_size=501, shared=False)
    with pytest.raises(TaskQueuesError, match="batch_size is 501"):
        oversized.delay(1, 2)


@shared_task
def holds_the_gil(number, seconds=0):
    if seconds:
        ctypes.PyDLL(None).sleep(seconds)
    return number


@shared_task(bind=True)
def in_order(self, number, seconds=0):
    note_start(self, number)
    time.sleep(seconds)


@shared_task(batch_size=1)
def never_packed(number):
    pass


class OwnRequest(Request):
    pass


@shared_task(Request=OwnRequest)
def has_own_request(number):
    pass


def as_if_proved(world, task, size=100):
    batches.report(world.db, task.name, "celery", "another worker", size)


def messages_of(world, task):
    query = "SELECT count(DISTINCT attempt_token) FROM taskqueues.ended_jobs WHERE task = :task"
    return world.value(query, task=task.name)


def test_only_a_backlog_of_a_task_that_has_proved_short_is_packed(app, world, cluster):
    worker = cluster.standard()
    world.enqueue_all([sleeps.s(0.025)] * 20)
    results = world.enqueue_all([holds_the_gil.s(n) for n in range(1500)])
    for task in (never_packed, has_own_request):
        as_if_proved(world, task)  # this worker must then turn the packs down
        world.enqueue_all([task.s(n) for n in range(30)])
    world.all_ended()
    assert messages_of(world, holds_the_gil) < 750
    assert [messages_of(world, x) for x in (sleeps, never_packed, has_own_request)] == [20, 30, 30]
    assert (results[-1].get(), world.count("ended_jobs", "attempts <> 1")) == (1499, 0)
    assert worker.output().count(f"{holds_the_gil.name}[{results[-1].id}] received") >= 1
    [stats] = app.control.inspect(limit=1, timeout=PATIENCE).stats().values()
    assert stats["total"][holds_the_gil.name] == 1500


def test_a_worker_with_max_tasks_per_child_gets_its_jobs_singly(world, cluster):
    as_if_proved(world, in_order)
    world.enqueue_all([in_order.s(n) for n in range(6)])
    cluster.standard("--max-tasks-per-child=2", "--concurrency=1")
    world.all_ended()
    assert len({start["pid"] for start in world.starts()}) == 3


def test_a_long_job_keeps_no_other_from_its_end_or_its_start(app, world, cluster):
    as_if_proved(world, holds_the_gil)
    calls = [holds_the_gil.s(n, 3600 if n == 3 else 0) for n in range(8)]
    chained = world.enqueue(holds_the_gil.s(9) | add.s(1))
    results = world.enqueue_all(calls)
    long = results.pop(3)
    with events_of(app) as state:
        cluster.standard("--task-events", "--concurrency=2")
        assert [each.get(PATIENCE) for each in (*results, chained)] == [0, 1, 2, 4, 5, 6, 7, 10]
        assert messages_of(world, holds_the_gil) < 8
        assert {world.job(each).attempts for each in results} == {1}
        until(
            lambda: (
                [state.tasks[x.id].state for x in results if x.id in state.tasks] == ["SUCCESS"] * 7
            )
        )
        until(lambda: long.id in state.tasks and state.tasks[long.id].state == "STARTED")
        inspect = app.control.inspect(limit=1, timeout=PATIENCE)
        until(
            lambda: [[x["id"] for x in each] for each in inspect.active().values()] == [[long.id]]
        )
        app.jobs.cancel(long.id, terminate=True)
        until(lambda: state.tasks[long.id].state == "REVOKED")


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_packs_keep_the_order_through_overruns_and_other_tasks(world, cluster, pool):
    as_if_proved(world, in_order)
    calls = [in_order.s(n, 0.3 if n == 20 else 0.01 * (n > 40)) for n in range(60)]
    calls[30] = effect.s(30)
    world.enqueue_all(calls)
    cluster.standard("--concurrency=1", f"--pool={pool}", "--prefetch-multiplier=1")
    world.all_ended()
    labels = [start["label"] for start in world.starts()]
    # A solo worker has prefetched the next message, which then passes the jobs that are given back.
    assert (labels if pool == "prefork" else sorted(labels)) == list(range(60))
    assert messages_of(world, in_order) < 59


def test_cancel_pause_and_a_time_limit_are_each_jobs_own(app, world, cluster):
    as_if_proved(world, in_order)
    slow = world.enqueue(in_order.s("slow", 3600).set(time_limit=2))
    cancelled = world.enqueue(in_order.s("cancelled"))
    paused = world.enqueue(in_order.s("paused"), tags={"tenant": "a"})
    last = world.enqueue(in_order.s("last"))
    cluster.relay()
    until(lambda: world.redis.llen("celery") == 1)
    cluster.plain_worker("w", "--concurrency=1")
    until(lambda: world.starts() and world.job(last).state == "queued")
    cancelled.revoke(), app.jobs.pause(tags={"tenant": "a"})
    world.reach(last, "succeeded")
    assert "TimeLimitExceeded" in world.reach(slow, "failed").error
    assert [start["label"] for start in world.starts()] == ["slow", "last"]
    assert [world.job(each).state for each in (cancelled, paused)] == ["cancelled", "pending"]


def test_the_size_follows_the_slowest_worker_and_spares_what_it_would_harm(app, world):
    def sizes():
        taken = lanes.take(world.db, [lanes.Room("celery", 0, 9)])
        lanes.put_back(world.db, taken)
        world.sql("UPDATE taskqueues.live_jobs SET batch_size = 1")
        return [job.batch_size for job in taken]

    world.enqueue(add.s(1, 2)), world.enqueue(add.s(1, 2), key="k")
    for worker, size, expected in (("a", 50, 50), ("b", 9, 9), ("a", 60, 9), ("b", 20, 20)):
        batches.report(world.db, add.name, "celery", worker, size)
        assert sizes() == [expected, 1]
    world.advance(31)
    assert sizes() == [1, 1]


def test_a_task_is_timed_by_its_recent_successes():
    reports = []
    timings = TaskTimings(lambda task, queue, size: reports.append(size))

    def run(jobs, successes, seconds):
        for _ in range(jobs):
            timings.note("t", "q", successes, seconds, most=500, was_pack=False)
        return reports[-1:]

    assert run(50, 1, 0.011) == run(500, 0, 0.001) == []
    assert 15 <= run(2000, 1, 0.001)[0] <= 20
    assert run(1, 1, 3600) == [1]
