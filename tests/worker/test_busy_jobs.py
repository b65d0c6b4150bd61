"""Whatever a job does, it keeps its lease, and its time limit keeps counting."""

import asyncio
import ctypes
import os
import signal
import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from celery import shared_task
from sqlalchemy import event

from bench.chaos.proxy import Proxy
from bench.remote_access import token_only
from taskqueues import Limit, current_job
from taskqueues.store.lifecycle import leases
from taskqueues.worker import programs
from tests.project import add, note_start, wait_at, write_effect
from tests.project import app as project
from tests.support import PATIENCE, command, free_port, throughout, until

HAS_TASKS = True
LEASE = 2


def hold_the_gil(seconds):
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


@shared_task(bind=True, keep_log=True, max_lost_deliveries=1)
def busy(self, how, seconds):
    job, job_id, ends_at = current_job(), self.request.id, time.monotonic() + seconds
    note_start(self, how)
    once = {
        "checkpoints": lambda n: job.save_checkpoint(n),
        "steps": lambda n: job.step(f"step {n}", int) if n < 900 else job.save_checkpoint(n),
        "progress": lambda n: self.update_state(job_id, "PROGRESS", {"n": n}),
        "sends": lambda n: add.apply_async([n, n], countdown=3600),
        "prints": lambda n: print("x" * 20),
        "gil": lambda n: hold_the_gil(seconds),
    }[how.removesuffix(" in threads")]

    def repeat():
        count = 0
        while time.monotonic() < ends_at:
            once(count := count + 1)

    threads = [threading.Thread(target=repeat) for _ in range(3 * how.endswith("threads"))]
    for thread in threads:
        thread.start()
    repeat()
    for thread in threads:
        thread.join()


@shared_task(bind=True, max_lost_deliveries=1)
async def async_holds_the_gil(self, seconds):
    await asyncio.sleep(0)
    hold_the_gil(seconds)


# A shared task would declare its limit in every test.
@project.task(bind=True, name="deploys", shared=False, limits=[Limit("deploy", concurrency=1)])
def deploys(self, gate):
    note_start(self, "started")
    try:
        wait_at(gate)
    finally:
        note_start(self, "stopped")


@pytest.fixture(autouse=True)
def short_leases(clean_environment, configure):
    configure(lease_seconds=LEASE)


@pytest.fixture
def slow_commits(world):
    """The tests' PostgreSQL does not flush, so rows would be locked only for a moment."""
    world.sql("""
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END $$;
        CREATE TRIGGER slowly AFTER INSERT OR UPDATE ON taskqueues.saved
        FOR EACH ROW EXECUTE FUNCTION slowly();
        CREATE TRIGGER slowly AFTER UPDATE OF result ON taskqueues.live_jobs
        FOR EACH ROW EXECUTE FUNCTION slowly()
    """)


@pytest.mark.guarantee("keeps-its-lease")
@pytest.mark.usefixtures("slow_commits")
def test_a_job_that_writes_without_a_pause_keeps_its_lease(world, cluster):
    cluster.standard("--concurrency=5")
    kinds = ["checkpoints", "steps", "progress", "progress in threads", "prints"]
    results = [busy.delay(how, 3 * LEASE) for how in kinds]
    world.all_ended()
    assert [world.outcomes(each) for each in results] == [["succeeded"]] * len(kinds)


@pytest.mark.guarantee("keeps-its-lease")
@pytest.mark.parametrize("pool", ["prefork", "solo", "threads", "asyncio", "gevent", "remote"])
def test_a_job_that_holds_the_gil_keeps_its_lease(app, world, cluster, configure, pool):
    configure(lease_seconds=4 if pool in ("gevent", "remote") else LEASE)
    cluster.relay()
    options = {}
    if pool == "remote":
        cluster.gateway(port := free_port()).wait_ready()
        cluster.plain_worker("w", "--pool=threads", env=token_only(app, port, "mac", "mac"))
        options = {"dimensions": {"pool": "mac"}}
    else:
        cluster.plain_worker("w", f"--pool={pool}")
    cluster.wait_ready()
    call = async_holds_the_gil.s(7) if pool == "asyncio" else busy.s("gil", 7)
    result = call.apply_async(**options)
    world.all_ended()
    assert world.outcomes(result) == ["succeeded"]


@shared_task(rate_limit="20/m", max_lost_deliveries=1)
def rate_limited():
    pass


@pytest.mark.guarantee("keeps-its-lease")
@pytest.mark.parametrize("waits_for", ["its turn", "its rate limit"])
def test_a_remote_job_that_has_not_begun_keeps_its_lease_while_another_holds_the_gil(
    app, world, cluster, configure, waits_for
):
    configure(lease_seconds=4)
    quick, holder = busy.s("gil", 0), busy.s("gil", 7)
    # A bot's first claim brings one job, and its second brings the others together.
    calls = {
        "its turn": [quick, holder, quick, quick],
        "its rate limit": [*[rate_limited.s()] * 3, holder],
    }[waits_for]
    results = [each.clone().apply_async(dimensions={"pool": "mac"}) for each in calls]
    cluster.relay()
    cluster.gateway(port := free_port()).wait_ready()
    env = token_only(app, port, "mac", "mac")
    cluster.plain_worker("w", "--pool=gevent", "--concurrency=4", env=env)
    world.all_ended()
    assert [world.outcomes(each) for each in results] == [["succeeded"]] * len(results)


@shared_task(bind=True, max_lost_deliveries=1)
async def async_sleeps(self, seconds):
    note_start(self, seconds)
    await asyncio.sleep(seconds)


@project.batch_task(name="tests.async batch", size=4, wait=0, bind=True)
async def async_batch(self, items):
    note_start(self, *items)
    return items


@pytest.mark.parametrize("name", [async_sleeps.name, "tests.async batch"])
def test_a_remote_async_job_does_not_time_out_while_it_waits_for_gevents_loop(
    app, world, cluster, configure, name
):
    configure(lease_seconds=4, stop_grace_seconds=0)
    cluster.relay()
    cluster.gateway(port := free_port()).wait_ready()
    cluster.plain_worker("w", "--pool=gevent", env=token_only(app, port, "mac", "mac"))
    async_sleeps.apply_async([10], dimensions={"pool": "mac"})
    until(world.starts)
    waiting = app.send_task(name, [0], dimensions={"pool": "mac"}, time_limit=1)
    world.all_ended()
    *before, last = world.outcomes(waiting)
    assert (set(before), last) == ({"requeued"}, "succeeded")
    assert [each["label"] for each in world.starts()] == [10, 0]


@project.task(bind=True, name="tests.stalls", shared=False, limits=[Limit("stalls", concurrency=1)])
async def stalls_a_renewal(self):
    """Have the GIL be taken just as the heartbeat is about to renew."""
    renew = leases.renew

    def renew_after_a_stall(*args, **options):
        leases.renew = renew
        hold_the_gil(5)
        time.sleep(0.2)
        return renew(*args, **options)

    if current_job().attempt == 1:
        leases.renew = renew_after_a_stall
        await asyncio.sleep(7)


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_a_job_that_runs_alone_is_not_stopped_for_holding_the_gil_during_a_renewal(
    app, world, cluster, configure, pool
):
    configure(lease_seconds=4)
    cluster.standard(f"--pool={pool}")
    result = app.send_task("tests.stalls")
    world.all_ended()
    assert world.outcomes(result) == ["succeeded"]


@project.task(bind=True, name="tests.hog", shared=False, limits=[Limit("hog", concurrency=1)])
async def holds_the_gil_again_and_again(self):
    note_start(self, attempt := current_job().attempt)
    while attempt == 1:
        hold_the_gil(1.1)
        note_start(self, attempt)
        await asyncio.sleep(0.3)


@pytest.mark.guarantee("one-at-a-time")
def test_a_job_that_runs_alone_is_stopped_when_cut_off_though_it_often_holds_the_gil(
    app, world, cluster, configure, postgres, database_url, scratch
):
    configure(lease_seconds=8)
    cluster.relay()
    with closing(Proxy(postgres)) as proxy, socket.socket(socket.AF_UNIX) as mute:
        mute.bind(str(scratch / ".s.PGSQL.5432"))
        mute.listen(100)
        env = {"TASKQUEUES_DATABASE_URL": proxy.url(database_url)}
        cluster.plain_worker("far", "--pool=asyncio", env=env)
        app.send_task("tests.hog")
        until(world.starts)
        cluster.plain_worker("near").wait_ready()
        proxy.point_at(SimpleNamespace(sockets=scratch))
        proxy.silence()
        [second] = until(lambda: world.starts(2))
        # It cannot be stopped while it holds the GIL, so one more note may come.
        throughout(4, lambda: sum(each["at"] > second["at"] for each in world.starts(1)) <= 1)


@shared_task(bind=True)
def stalls_in_its_commit(self):
    write_effect(self, "once")
    if current_job().attempt == 1:
        event.listen(self.session.connection(), "commit", lambda _: hold_the_gil(7))


def test_a_commit_that_the_gil_stalls_for_a_lease_is_rolled_back_and_run_again(world, cluster):
    cluster.standard("--pool=threads")
    result = stalls_in_its_commit.delay()
    world.all_ended()
    assert (world.outcomes(result), world.effects()) == (["lost", "succeeded"], {"once": 1})


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_nobody_stands_in_for_a_worker_that_is_stopped_or_dead(world, cluster, number):
    worker = cluster.standard("--pool=threads")
    [stand_in] = psutil.Process(worker.pid).children()
    result = busy.delay("gil", 30)
    until(world.starts)
    os.kill(worker.pid, number)
    assert world.reach(result, "failed")
    if number == signal.SIGSTOP:
        os.kill(worker.pid, signal.SIGKILL)
    until(lambda: programs.is_gone(stand_in.pid))


def test_a_worker_whose_job_holds_the_gil_passes_its_probe(world, cluster):
    cluster.standard("--pool=solo")
    busy.delay("gil", 100)
    until(world.starts)
    [file] = (cluster.folder / "hosts/w").glob("taskqueues-worker-*")
    began = time.time()
    until(lambda: file.stat().st_mtime > began + LEASE)
    assert command("alive", env=os.environ | cluster.host("w")).returncode == 0


@pytest.mark.guarantee("own-time-only")
def test_a_time_limit_counts_the_time_in_calls_to_the_servers(world, cluster):
    cluster.standard("--concurrency=4")
    kinds = ["checkpoints", "steps", "progress", "sends"]
    world.sql("""
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_sleep(0.2); RETURN NULL; END $$;
        CREATE TRIGGER slowly AFTER INSERT ON taskqueues.payloads
        FOR EACH ROW EXECUTE FUNCTION slowly();
        CREATE TRIGGER slowly AFTER INSERT OR UPDATE ON taskqueues.saved
        FOR EACH ROW EXECUTE FUNCTION slowly();
        CREATE TRIGGER slowly AFTER UPDATE OF result ON taskqueues.live_jobs
        FOR EACH ROW EXECUTE FUNCTION slowly()
    """)
    results = [busy.apply_async([how, 20], time_limit=1) for how in kinds]
    for result in results:
        until(result.ready)
        assert "TimeLimitExceeded" in world.job(result).error


@pytest.mark.guarantee("one-at-a-time")
def test_a_job_under_a_limit_of_one_stops_before_its_successor_starts(
    app, world, cluster, postgres, database_url, configure
):
    configure(stop_grace_seconds=30, lease_seconds=4)
    cluster.relay()
    proxy = Proxy(postgres)
    cluster.plain_worker("far", env={"TASKQUEUES_DATABASE_URL": proxy.url(database_url)})
    cluster.wait_ready()
    result = app.send_task("deploys", ["gate"])
    until(world.starts)
    cluster.plain_worker("near").wait_ready()
    proxy.close()
    until(lambda: len(world.starts("started")) == 2)
    assert [(each["label"], each["worker"]) for each in world.starts()] == [
        ("started", "far"),
        ("stopped", "far"),
        ("started", "near"),
    ]
    world.open("gate")
    result.get(PATIENCE)
