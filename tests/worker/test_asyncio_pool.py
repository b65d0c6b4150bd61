"""`--pool asyncio`: many jobs on one event loop, none of which may harm the others."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
from celery import chain, chord, group, shared_task, signature
from sqlalchemy import text

from taskqueues import Limit, current_job, enqueue, enqueue_many
from taskqueues.model.batching import places_for
from taskqueues.worker.asyncio_pool.bridge import Runner
from tests.celery_hooks.test_workers import events_of
from tests.gateway.conftest import Gateway
from tests.project import add, folder, note_start, on_error, wait_at, write_effect
from tests.support import PATIENCE, frozen, once_each, restart, throughout, until

HAS_TASKS = True
_COUNT = text("UPDATE counters SET value = value + 1")


async def passed(gate):
    while gate and not (folder() / gate).exists():
        await asyncio.sleep(0.1)


async def wait_then_return(self, label, gate=None):
    note_start(self, label)
    await passed(gate)
    return label


waits = shared_task(wait_then_return, bind=True)
limited = f"{__name__}.limited"
if __name__ in os.environ.get("PROJECT_INCLUDES", ""):  # or every test's app would have the limit
    shared_task(
        wait_then_return, name=limited, bind=True, limits=[Limit("few", concurrency=7, per="t")]
    )


@shared_task(bind=True, keep_log=True)
async def prints(self, label):
    async def child():
        print("child", label)

    print("job", label)
    await asyncio.sleep(0.1)
    await asyncio.gather(child(), asyncio.to_thread(print, "thread", label))


@shared_task(bind=True)
async def counts(self, label, how=None):
    """Holds a row lock across an `await`."""

    def write():
        self.session.execute(_COUNT)
        write_effect(self, label)

    async def child():
        self.session.execute(text("SELECT pg_sleep(0.001)"))

    await asyncio.to_thread(write) if how == "thread" else write()
    await asyncio.gather(child(), child(), asyncio.to_thread(int))
    if how == "fail":
        raise ValueError(label)
    if how == "retry" and not self.request.retries:
        raise self.retry(countdown=0)


@shared_task(bind=True)
async def calls(self, what):
    job = current_job()
    note_start(self, what)
    await passed("go")

    async def in_a_child():
        add.delay(1, 2)

    match what:
        case "delay":
            add.delay(1, 2)
        case "child":
            await asyncio.create_task(in_a_child())
        case "state":
            self.update_state(state="PROGRESS")
        case "checkpoint":
            job.save_checkpoint(1)
        case "step":
            job.step("step", int)
        case "session":
            enqueue(self.session, add.s(1, 2))
        case "jobs":
            self.app.jobs.emit("event")
        case "ticks":
            for _ in range(30):
                await asyncio.sleep(0.01)
            note_start(self, "ticked")


@shared_task(bind=True)
async def sleeps_in_sql(self, timeout=None):
    try:
        async with asyncio.timeout(timeout):
            self.session.execute(text("SELECT pg_sleep(:s)"), {"s": 0.3 if timeout else 3600})
    finally:
        await asyncio.sleep(0.01)
        note_start(self, "finally")


@shared_task(bind=True)
async def function(self, number):
    job = current_job()

    async def step(label):
        await asyncio.sleep(0.01)
        write_effect(self, label)
        return number

    await job.step("first", step, str(number))
    job.sleep("nap", 0.1)
    return job.call("call", waits.s(number)) + job.wait_for("event")


@shared_task(bind=True)
async def harms(self, how):
    note_start(self, how)
    await passed("harm")
    match how:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            await asyncio.gather(asyncio.to_thread(int), exits())
        case "stop":
            asyncio.get_running_loop().stop()
        case "cancel":
            raise asyncio.CancelledError
        case seconds:
            time.sleep(seconds)


async def exits():
    sys.exit(3)


@shared_task(bind=True)
def on_a_thread(self, label):
    note_start(self, f"{label} {threading.get_ident()}")
    wait_at("gate")


class Crawler:
    """A service object. The tasks that its methods start are still their job's."""

    def __init__(self):
        self.polite = asyncio.Semaphore(5)

    async def page(self, task, label, seconds):
        for _ in range(2):
            async with self.polite:
                await asyncio.sleep(0.001)
            await asyncio.sleep(seconds)
            if seconds == 0.002:
                raise ValueError(label)
            write_effect(task, label)

    async def crawl(self, task, label, pauses):
        await asyncio.gather(*[asyncio.create_task(self.page(task, label, x)) for x in pauses])


CRAWLER, REFRESHES, ALL_STARTED = Crawler(), {}, asyncio.Barrier(9)


@shared_task(bind=True)
async def crawls(self, label, pauses):
    await CRAWLER.crawl(self, label, pauses)


@shared_task(bind=True)
async def writes_while_holding(self, label):
    if current_job().attempt == 1:
        await ALL_STARTED.wait()
    for _ in range(2):
        async with CRAWLER.polite:
            await asyncio.sleep(0.05)
            write_effect(self, label)


@shared_task(bind=True)
async def needs_a_token(self, label):
    if not REFRESHES:
        REFRESHES["token"] = asyncio.create_task(passed("gate"))
    note_start(self, label)
    await asyncio.shield(REFRESHES["token"])


@shared_task(bind=True)
async def retries_in_a_group(self):
    async def child():
        if not self.request.retries:
            raise self.retry(countdown=0)

    async with asyncio.TaskGroup() as children:
        children.create_task(child())
    return self.request.retries


@shared_task(bind=True)
async def misuses_its_session(self, how):
    def write(gate=None):
        wait_at(gate)
        try:
            write_effect(self, how)
        finally:
            note_start(self, how)

    async def half_a_step():
        write()
        await asyncio.sleep(3600)

    if how == "late":
        await asyncio.to_thread(write, "gate")
    elif how == "two threads":
        both = asyncio.to_thread(write), asyncio.to_thread(write)
        for error in filter(None, await asyncio.gather(*both, return_exceptions=True)):
            raise error
    else:
        with suppress(TimeoutError):
            await asyncio.wait_for(current_job().step("slow", half_a_step), 0.2)


@shared_task(outbox=False)
def plain_message():
    pass


@shared_task
async def sends_plain_messages():
    group(plain_message.s(), plain_message.s()).delay(), plain_message.delay()


@shared_task(bind=True)
async def ignores_cancellation(self):
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(3600)


@shared_task
async def counts_runners():
    await asyncio.gather(*[asyncio.sleep(0.01) for _ in range(2000)])
    gc.collect()
    return sum(isinstance(each, Runner) for each in gc.get_objects())


def send(world, calls, **options):
    with world.app.engine.begin() as connection:
        return enqueue_many(connection, calls, **options)


def serve(cluster, places, *options):
    return cluster.standard("--pool=asyncio", f"--concurrency={places}", *options)


def connections(world):
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'timed'"
    return world.value(query)


def counted_worker(cluster, database_url, places):
    cluster.relay()
    env = {"TASKQUEUES_DATABASE_URL": f"{database_url}&application_name=timed"}
    return cluster.worker("w", "--pool=asyncio", f"--concurrency={places}", env=env)


def test_it_fills_its_places_and_no_more_and_keeps_their_leases(
    app, world, cluster, configure, database_url
):
    configure(lease_seconds=4)
    results = send(world, [waits.s(n, "gate") for n in range(700)])
    counted_worker(cluster, database_url, 600)
    until(lambda: len(world.starts()) == 600)
    throughout(6, lambda: world.count("live_jobs", "token IS NOT NULL AND task ^@ 'tests'") == 600)
    assert 0 < connections(world) <= 20
    inspect = app.control.inspect(limit=1, timeout=PATIENCE)
    [active] = inspect.active().values()
    assert sorted(each["args"][0] for each in active) == list(range(600))
    assert [list(each) for each in inspect.query_task(results[99].id).values()] == [
        [results[99].id]
    ]
    world.open("gate")
    world.all_ended()
    assert world.count("ended_jobs", "state = 'succeeded' AND attempts = 1") == 700
    assert results[-1].get() == 699
    until(lambda: [each["total"][waits.name] for each in inspect.stats().values()] == [700])


def test_sessions_commit_once_without_freezing_the_loop_or_taking_all_connections(
    world, cluster, database_url
):
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    hows = [None, "thread", "retry", "fail"]
    send(world, [counts.s(str(n), hows[n % 4]) for n in range(200)])
    counted_worker(cluster, database_url, 200)
    seen = []
    until(lambda: seen.append(connections(world)) or not world.count("live_jobs"))
    assert 10 <= max(seen) <= 20
    assert world.effects() == {str(n): 1 for n in range(200) if n % 4 != 3}
    assert world.value("SELECT value FROM counters") == 150


def test_the_tasks_of_a_service_object_share_their_jobs_session_and_end_with_it(world, cluster):
    send(world, [crawls.s("failed", [0.002, 0.2])] * 12)
    send(world, [crawls.s(str(n), [0] * 4) for n in range(40)])
    worker = serve(cluster, 100)
    world.all_ended()
    open_transactions = "SELECT FROM pg_stat_activity WHERE state = 'idle in transaction'"
    until(lambda: not world.sql(open_transactions))
    assert world.effects() == {str(n): 8 for n in range(40)}
    assert "never retrieved" not in worker.output()


def test_jobs_that_deadlock_over_sessions_are_named_and_sent_back(world, cluster, configure):
    configure(asyncio_sessions=2, lease_seconds=2)
    send(world, [writes_while_holding.s(str(n)) for n in range(9)])
    worker = serve(cluster, 100)
    world.all_ended()
    assert world.effects() == {str(n): 2 for n in range(9)}
    assert "raise asyncio_sessions" in worker.output()


def test_a_misused_session_commits_all_of_a_jobs_writes_or_none(world, cluster):
    serve(cluster, 100)
    world.reach(misuses_its_session.apply_async(["late"], time_limit=0.5), "failed")
    world.open("gate")
    until(lambda: world.starts("late"))
    assert misuses_its_session.delay("a step's timeout").get(PATIENCE) is None
    results = send(world, [misuses_its_session.s("two threads")] * 8)
    world.all_ended()
    succeeded = sum(world.job(result).state == "succeeded" for result in results)
    assert world.effects() == Counter({"two threads": 2 * succeeded})
    until(lambda: not world.sql("SELECT FROM pg_stat_activity WHERE state ^@ 'idle in'"))


def test_nothing_piles_up_or_holds_up_a_shutdown(world, cluster):
    worker = serve(cluster, 100)
    assert max(counts_runners.delay().get(PATIENCE) for _ in range(2)) < 600
    send(world, [sends_plain_messages.s()] * 30)
    world.all_ended()
    world.reach(ignores_cancellation.apply_async(time_limit=0.5), "failed")
    os.kill(worker.pid, signal.SIGTERM)
    until(lambda: not worker.alive)


def test_a_task_that_other_jobs_await_outlives_its_own(world, cluster):
    serve(cluster, 10)
    first = needs_a_token.delay("first")
    until(world.starts)
    second = needs_a_token.delay("second")
    until(lambda: world.starts("second"))
    first.revoke(terminate=True)
    until(lambda: not world.count("ended_jobs", "runs_until IS NOT NULL"))
    world.open("gate")
    assert (second.get(PATIENCE), retries_in_a_group.delay().get(PATIENCE)) == (None, 1)


def test_the_librarys_calls_do_not_block_the_loop(world, cluster, postgres):
    whats = ["delay", "child", "state", "checkpoint", "step", "session", "jobs", "nothing", "ticks"]
    worker = serve(cluster, 20)
    results = send(world, [calls.s(what) for what in whats])
    until(lambda: len(world.starts()) == len(whats))
    with frozen(postgres):
        world.open("go")
        until(lambda: world.starts("ticked"))
    world.all_ended()
    assert [world.outcomes(result) for result in results] == [["succeeded"]] * len(whats)
    assert world.count("ended_jobs", "task = :task", task=add.name) == 3
    assert "Traceback" not in worker.output()


def test_jobs_ride_out_a_restart_of_postgresql(world, cluster, postgres):
    serve(cluster, 50)
    send(world, [calls.s("delay")] * 30)
    until(lambda: len(world.starts()) == 30)
    world.open("go")
    restart(postgres)
    world.all_ended()
    assert world.count("ended_jobs", "task ^@ 'tests' AND state = 'succeeded'") == 60


def test_a_stop_ends_a_wait_for_a_statement_or_for_a_session(world, cluster, configure):
    configure(asyncio_sessions=1, stop_grace_seconds=600)
    serve(cluster, 10)
    assert sleeps_in_sql.delay(0.1).get(PATIENCE) is None  # the timeout came too late to matter
    holding = sleeps_in_sql.delay()
    until(lambda: world.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    waiting = sleeps_in_sql.delay()
    world.reach(waiting, "running")
    throughout(0.3, lambda: len(world.starts()) == 1)
    for count, result in enumerate((waiting, holding), 2):
        result.revoke(terminate=True)
        until(lambda count=count: len(world.starts("finally")) == count)
    limited = sleeps_in_sql.apply_async(soft_time_limit=0.5)
    assert "SoftTimeLimitExceeded" in world.reach(limited, "failed").error


@pytest.mark.old_celery
def test_canvases_functions_retries_logs_and_events(app, world, cluster):
    with events_of(app) as state:
        serve(cluster, 100, "--task-events")
        functions = send(world, [function.s(n) for n in range(20)])
        printing = send(world, [prints.s(n) for n in range(20)])
        summed = chord([waits.s(n) for n in range(50)], add.s([50])).delay()
        chained = chain(waits.s(1), add.s(1), waits.s(), add.s(1)).delay()
        failing = harms.apply_async(["not a number"], link_error=on_error.s())
        app.jobs.emit("event", 100), world.open("harm")
        assert [each.get(PATIENCE) for each in functions] == list(range(100, 120))
        assert (summed.get(PATIENCE), chained.get(PATIENCE)) == (list(range(51)), 3)
        world.all_ended()
        for number, result in enumerate(printing):
            expected = [f"{where} {number}" for where in ("child", "job", "thread")]
            until(lambda x=result, e=expected: sorted(app.jobs.log(x.id).splitlines()[:3]) == e)
        ended = {result.id: "SUCCESS" for result in printing} | {failing.id: "FAILURE"}
        until(lambda: ended.items() <= {k: v.state for k, v in state.tasks.copy().items()}.items())
        assert {state.tasks[result.id].name for result in printing} == {prints.name}
    assert world.effects() == once_each(20)
    assert len([start for start in world.starts() if "errback" in str(start["label"])]) == 1


def test_limits_dimensions_and_resources_hold(world, cluster):
    for tenant in "ab":
        calls = [signature(limited, [tenant, "gate"])] * 30
        send(world, calls, tags={"t": tenant}, dimensions={"os": "a"})
    send(world, [waits.s("card", "gate")] * 9, dimensions={"os": "a"}, resources={"card": 1})
    elsewhere = waits.apply_async(["elsewhere"], dimensions={"os": "b"})
    cluster.relay()
    devices = ["--device=card=0", "--device=card=1"]
    cluster.bot("b", "os=a", options=["--pool=asyncio", "--concurrency=100", *devices])
    until(lambda: len(world.starts()) >= 16)
    throughout(1, lambda: [len(world.starts(each)) for each in ("a", "b", "card")] == [7, 7, 2])
    world.open("gate")
    until(lambda: world.count("ended_jobs", "task ^@ 'tests' AND state = 'succeeded'") == 69)
    assert world.job(elsewhere).attempts == 0


def test_plain_tasks_run_on_a_few_threads_beside_the_loop(world, cluster, configure):
    configure(asyncio_threads=3)
    serve(cluster, 100)
    send(world, [on_a_thread.s(n) for n in range(3)])
    assert waits.delay("passes").get(PATIENCE) == "passes"
    send(world, [on_a_thread.s(n) for n in range(3, 20)])
    until(lambda: len(world.starts()) == 4)
    throughout(1, lambda: world.count("live_jobs", "token IS NOT NULL") == 3)
    world.open("gate")
    world.all_ended()
    assert len({start["label"].split()[-1] for start in world.starts()} - {"passes"}) == 3


def test_a_job_that_blocks_the_loop_is_named_and_costs_no_other_its_time(world, cluster):
    worker = serve(cluster, 100)
    neighbours = send(world, [waits.s(n, "gate").set(time_limit=5) for n in range(20)])
    blocker = harms.apply_async([6], time_limit=5)
    until(lambda: len(world.starts()) == 21)
    world.open("harm")
    until(lambda: f"Job {blocker.id!r} of {harms.name!r} is blocking" in worker.output())
    world.open("gate")
    world.all_ended()
    assert "time.sleep(seconds)" in worker.output()
    assert {world.job(result).state for result in neighbours} == {"succeeded"}
    assert "TimeLimitExceeded" in world.job(blocker).error


def test_a_job_that_exits_or_stops_the_loop_harms_no_other(world, cluster):
    serve(cluster, 10)
    neighbour = waits.delay("neighbour", "gate")
    world.open("harm")
    results = send(world, [harms.s(how) for how in ("exit", "cancel", "stop")])
    until(lambda: world.count("ended_jobs") == 3)
    world.open("gate")
    assert neighbour.get(PATIENCE) == "neighbour"
    assert [world.job(result).state for result in results] == ["failed", "failed", "succeeded"]


def test_of_all_the_jobs_in_a_process_only_the_one_that_kills_it_fails(world, cluster, configure):
    configure(lease_seconds=1, max_lost_deliveries=2)
    neighbours = send(world, [waits.s(n, "gate") for n in range(20)])
    killer = harms.delay("kill")
    cluster.relay()
    for life in range(30):
        before = len(world.starts())
        worker = cluster.worker(f"w{life}", "--pool=asyncio", "--concurrency=64")
        if life < 2:  # all of them are lost twice, which by itself would fail them
            until(lambda before=before: len(world.starts()) - before == 21)
            world.open("harm")
        else:
            world.open("gate"), world.open("harm")
        until(lambda worker=worker: not (worker.alive and world.count("live_jobs")))
        if worker.alive:
            break
        cluster.retire([worker])
        (world.folder / "harm").unlink()
    assert "gave up after 2 lost deliveries" in world.job(killer).error
    assert {world.job(result).state for result in neighbours} == {"succeeded"}


def test_suspects_first_run_in_small_groups_and_then_alone():
    assert [2000 // places_for(losses, 2000) for losses in range(5)] == [2000, 2000, 32, 1, 1]
    assert [places_for(losses, 8) for losses in range(4)] == [1, 1, 1, 8]


@pytest.mark.old_celery
def test_a_worker_whose_loop_is_stuck_gives_up_its_jobs_and_exits(world, cluster, configure):
    configure(lease_seconds=2)
    worker = serve(cluster, 10)
    neighbour, blocker = waits.delay("neighbour", "gate"), harms.delay(3600)
    until(lambda: len(world.starts()) == 2)
    world.open("harm")
    until(lambda: not worker.alive)
    assert f"Job {blocker.id!r} of {harms.name!r} has blocked" in worker.output()
    assert worker._process.poll() == 1
    assert (world.outcomes(neighbour), world.outcomes(blocker)) == (["interrupted"], ["lost"])


def test_a_warm_shutdown_waits_for_the_running_jobs_and_takes_no_more(world, cluster):
    worker = serve(cluster, 50)
    send(world, [waits.s(n, "gate") for n in range(80)])
    until(lambda: len(world.starts()) == 50)
    os.kill(worker.pid, signal.SIGTERM)
    until(lambda: world.count("live_jobs", "worker_stopping") == 50)
    world.open("gate")
    until(lambda: not worker.alive)
    assert world.count("ended_jobs", "state = 'succeeded'") == len(world.starts()) == 50


def test_a_remote_worker_can_use_it(app, world, cluster, cli):
    places = 40
    client = Gateway(cluster, cli).start().client("office", "--work", "office")
    options = ["--pool=asyncio", f"--concurrency={places}"]
    cluster.worker("remote", *options, env=client.env)
    results = send(world, [waits.s(n, "gate") for n in range(50)], dimensions={"pool": "office"})
    until(lambda: len(world.starts()) == places)
    assert world.count("live_jobs", "token IS NOT NULL AND shares_process") == places
    world.open("gate")
    assert [result.get(PATIENCE) for result in results] == list(range(50))
    slow = waits.apply_async(["slow", "never"], dimensions={"pool": "office"}, time_limit=1)
    assert "TimeLimitExceeded" in world.reach(slow, "failed").error


@shared_task(rate_limit="100/s")
async def is_rate_limited():
    pass


def test_a_backlog_under_celerys_rate_limit_has_one_timer(app, world, cluster):
    cluster.standard("--pool=asyncio", "--concurrency=100")
    results = world.enqueue_all([is_rate_limited.s() for _ in range(300)])
    # With a timer for each job, the worker starts one a second, which would take five minutes.
    results[-1].get(PATIENCE)
    assert world.count("ended_jobs", "attempts > 1") == 0
