"""What holds for an `async def` task on every pool: cancellation, its own tasks, shared clients."""

import asyncio
import os
import signal
import time

import pytest
from celery import current_task, shared_task
from celery.exceptions import SoftTimeLimitExceeded

from taskqueues import current_job, shared_client
from taskqueues.store.queries import runs
from tests.project import echo, folder, note_start
from tests.support import PATIENCE, throughout, until

HAS_TASKS = True
POOLS = ["asyncio", "prefork", "threads"]


def note(label):
    note_start(streams, label)


class Client:
    """Like many real ones, it starts a reader when it is first used."""

    reader = None

    async def ask(self):
        self.reader = self.reader or asyncio.create_task(asyncio.sleep(3600))
        return not self.reader.done()


OF_THE_MODULE = Client()


@shared_client
async def inner():
    yield
    note("inner closed")


@shared_client
async def vendor():
    await inner()
    if (folder() / "refuses").exists():
        raise ConnectionError("refused")
    note("opened")
    yield Client()
    await asyncio.sleep(0)
    note("closed")


@shared_task(bind=True)
async def streams(self, label):
    note(label)
    try:
        await asyncio.sleep(3600)
    finally:
        await asyncio.sleep(0.01)
        note(f"finally {label}")


@shared_task(bind=True, autoretry_for=(SoftTimeLimitExceeded,), default_retry_delay=0)
async def slow_at_first(self):
    await asyncio.sleep(0 if self.request.retries else 3600)
    return self.request.retries


@shared_task
async def asks(label):
    async def left_behind():
        try:
            await asyncio.sleep(3600)
        finally:
            note(f"cancelled {label}")

    own = Client()
    answers = [await client.ask() for client in (await vendor(), OF_THE_MODULE, own)]
    own.reader.add_done_callback(lambda _: note(f"reader {label}"))
    asks.kept = asyncio.create_task(left_behind())
    await asyncio.sleep(0)
    return answers


@shared_task(bind=True)
async def who(self):
    def ids():
        return {self.request.id, current_task.request.id, current_job().id}

    async def in_a_task():
        await asyncio.sleep(0.05)
        return ids()

    found = await asyncio.gather(in_a_task(), asyncio.to_thread(ids))
    return sorted(ids().union(*found), key=str)


@shared_task
def goes_on(gate):
    note("plain")
    while not (folder() / gate).exists():
        time.sleep(0.02)


class Meter:
    """It handles every job's items in one task, which the first job starts."""

    flusher = None

    async def add(self, item):
        if not self.flusher:
            self.items, self.flusher = asyncio.Queue(), asyncio.create_task(self.flush())
        await self.items.put(item)
        await self.items.join()

    async def flush(self):
        while item := await self.items.get():
            print("flushed", item)
            echo.apply_async([item], queue="nobody")
            self.items.task_done()


METER, TICKER = Meter(), None


@shared_task(keep_log=True)
async def meters(item):
    global TICKER
    TICKER = TICKER or asyncio.create_task(asyncio.sleep(3600))
    print("own", item)
    await METER.add(item)
    return TICKER.done()


def labels(world):
    return [start["label"] for start in world.starts()]


@pytest.mark.parametrize("pool", [*POOLS, "solo"])
def test_time_limits_and_terminate_cancel_the_coroutine(app, world, cluster, pool):
    cluster.standard(f"--pool={pool}")
    soft = streams.apply_async(["soft"], soft_time_limit=1, time_limit=50)
    hard = streams.apply_async(["hard"], time_limit=1)
    assert "SoftTimeLimitExceeded" in world.reach(soft, "failed").error
    assert world.reach(hard, "failed").error.startswith("TimeLimitExceeded")
    assert {"finally soft", "finally hard"} <= set(labels(world))

    terminated = streams.delay("terminated")
    until(lambda: world.starts("terminated"))
    app.jobs.cancel(terminated.id, terminate=True)
    until(lambda: world.starts("finally terminated"))
    until(lambda: not runs.stopping_ids(world.db))
    assert slow_at_first.apply_async(soft_time_limit=1).get(PATIENCE) == 1


@pytest.mark.parametrize("pool", POOLS)
def test_a_lost_lease_and_a_cold_shutdown_cancel_it_too(world, cluster, configure, pool):
    configure(lease_seconds=3, stop_grace_seconds=20)
    worker = cluster.standard(f"--pool={pool}")
    lost, running = streams.delay("lost"), streams.delay("running")
    until(lambda: len(world.starts()) == 2)
    world.delete_jobs("id = :id", id=lost.id)
    until(lambda: world.starts("finally lost"))
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: not worker.alive)
    assert world.starts("finally running")
    assert world.outcomes(running) == ["interrupted"]


@pytest.mark.parametrize("pool", ["asyncio", "threads"])
def test_a_terminated_plain_job_is_stopping_until_its_thread_ends(app, world, cluster, pool):
    worker = cluster.standard(f"--pool={pool}")
    result = goes_on.delay("gate")
    until(world.starts)
    app.jobs.cancel(result.id, terminate=True)
    until(lambda: "stopping it" in worker.output())
    throughout(2, lambda: runs.stopping_ids(world.db) == {result.id})
    world.open("gate")
    until(lambda: not runs.stopping_ids(world.db))


@pytest.mark.parametrize("pool", POOLS)
def test_a_jobs_own_tasks_end_with_it_and_a_shared_clients_do_not(world, cluster, pool):
    worker = cluster.standard(f"--pool={pool}", "--concurrency=1")
    world.open("refuses")
    with pytest.raises(ConnectionError):
        asks.delay("refused").get(PATIENCE)
    (world.folder / "refuses").unlink()
    for label in "ab":
        assert asks.delay(label).get(PATIENCE) == [True] * 3
        assert {f"cancelled {label}", f"reader {label}"} <= set(labels(world))
    worker.stop()
    lifetime = [each for each in labels(world) if each.endswith(("opened", "closed"))]
    assert lifetime == ["opened", "closed", "inner closed"]


@pytest.mark.parametrize("pool", POOLS)
def test_a_clients_task_has_neither_the_tags_nor_the_log_of_its_first_job(
    app, world, cluster, pool
):
    cluster.standard(f"--pool={pool}", "--concurrency=1")
    for tenant in "ab":
        result = meters.apply_async([tenant], tags={"tenant": tenant})
        assert result.get(PATIENCE) is False
        assert app.jobs.log(result.id).startswith(f"own {tenant}\n")
        assert "flushed" not in app.jobs.log(result.id)
    assert [job.tags for job in app.jobs.list(task=echo.name)] == [{}, {}]


@pytest.mark.parametrize("pool", POOLS)
def test_the_request_is_the_jobs_own_in_its_tasks_and_threads(world, cluster, pool):
    results = world.enqueue_all([who.s()] * 20)
    cluster.standard(f"--pool={pool}", *(["--concurrency=20"] if pool == "asyncio" else []))
    assert [result.get(PATIENCE) for result in results] == [[result.id] for result in results]
