"""Functions and whole workflows on real workers, where things race and die."""

import asyncio
import os
import signal
from functools import partial

import pytest
from celery import chain, group, shared_task
from celery.exceptions import TaskRevokedError
from sqlalchemy.orm import Session

from taskqueues import current_job
from tests.project import add, effect, note_start, wait_at, waits, write_effect
from tests.support import PATIENCE, in_parallel, throughout, until

HAS_TASKS = True


@shared_task(bind=True)
def pipeline(self, gate=None):
    def work(label, gate=None):
        write_effect(self, label)
        note_start(self, label)
        wait_at(gate)

    job = current_job()
    job.step("first", work, "first")
    job.step("second", work, "second", gate)
    sums = job.call("call", group(add.s(1, 2), effect.s("called")))
    job.sleep("sleep", 0.2)
    return sums, job.wait_for("go")


@shared_task
def waits_for(name):
    return current_job().wait_for(name)


@shared_task
def calls_for_ever():
    for number in range(5000):
        current_job().call(str(number), add.s(1, 2))


@shared_task
def calls_a_stuck_job():
    current_job().call("stuck", waits.s("stuck", "never"))


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo", "gevent"])
def test_one_process_is_enough_and_nothing_waits_for_a_poll(app, world, cluster, configure, pool):
    configure(relay_poll_seconds=600)
    cluster.standard(f"--pool={pool}", "--concurrency=1")
    result = pipeline.delay()
    until(lambda: world.count("saved", "name = 'go'") and world.job(result).state == "pending")
    assert not world.count("jobs", "state IN ('queued', 'running')")
    with Session(app.engine) as session, session.begin():
        app.jobs.emit("go", 7, session)
    assert result.get(PATIENCE) == [[3, "called"], 7]


def test_a_step_whose_process_dies_commits_once(app, world, cluster):
    cluster.standard()
    app.jobs.emit("go")
    result = pipeline.delay("gate")
    [started] = until(lambda: world.starts("second"))
    assert world.effects() == {"first": 1}
    os.kill(started["pid"], signal.SIGKILL)
    until(lambda: len(world.starts("second")) == 2)
    world.open("gate")
    result.get(PATIENCE)
    assert world.effects() == {"first": 1, "second": 1, "called": 1}
    assert len(world.starts("first")) == 1


def test_a_cancelled_job_saves_no_step_and_makes_no_call(app, world, cluster):
    cluster.standard()
    result = pipeline.delay("gate")
    until(lambda: world.starts("second"))
    app.jobs.cancel(result.id)
    world.open("gate")
    until(lambda: not world.count("ended_jobs", "runs_until IS NOT NULL"))
    assert (world.effects(), world.count("jobs")) == ({"first": 1}, 1)


def test_no_event_is_missed_in_a_race_with_its_wait(app, world, cluster):
    def emit_as_it_starts(number):
        result = app.send_task(name, [str(number)])
        while not world.job(result).attempts:
            continue
        app.jobs.emit(str(number), number)
        return result

    name = waits_for.name
    cluster.standard()
    cluster.relay("second").wait_ready()
    for first in range(0, 60, 3):
        numbers = [first, first + 1, first + 2]
        results = in_parallel(*(partial(emit_as_it_starts, number) for number in numbers))
        assert [result.get(PATIENCE) for result in results] == numbers


@pytest.mark.parametrize("kind", ["chain", "function"])
@pytest.mark.parametrize("how", ["workflow", "tags"])
def test_a_cancel_never_loses_the_race_against_the_next_step(app, world, cluster, kind, how):
    cluster.standard()
    for round_ in range(6):
        work = chain([add.si(1, 2)] * 600) if kind == "chain" else calls_for_ever.s()
        before, tags = world.count("ended_jobs"), {"round": round_}
        result = work.apply_async(tags=tags)
        until(lambda before=before: world.count("ended_jobs") > before + 1)
        if how == "workflow":
            assert app.jobs.cancel(result.id, workflow=True)
        else:
            assert app.jobs.cancel_many(tags=tags)
        assert not world.count("live_jobs", "task LIKE 'tests.%'")
        assert result.state == "REVOKED"
    throughout(0.3, lambda: not world.count("live_jobs", "task LIKE 'tests.%'"))


def test_terminate_reaches_a_called_job(app, world, cluster, configure):
    configure(lease_seconds=600)
    cluster.standard("--concurrency=1")
    result = calls_a_stuck_job.delay()
    until(world.starts)
    assert app.jobs.cancel(result.id, workflow=True, terminate=True)
    assert add.delay(1, 2).get(PATIENCE) == 3


@shared_task(bind=True)
async def pays_beside_calls(self):
    async def pay(label):
        note_start(self, label)
        await asyncio.sleep(0.3)
        write_effect(self, label)
        await asyncio.sleep(0.1)

    async def calls():
        return [job.call(name, add.s(1, 2)) for name in "abc"]

    job = current_job()
    return await asyncio.gather(calls(), job.step("x", pay, "x"), job.step("y", pay, "y"))


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio", "gevent"])
def test_steps_beside_a_wait_run_once_on_every_pool(world, cluster, pool):
    cluster.standard(f"--pool={pool}")
    assert pays_beside_calls.delay().get(PATIENCE) == [[3, 3, 3], None, None]
    assert (world.effects(), len(world.starts())) == ({"x": 1, "y": 1}, 2)


@shared_task(bind=True)
def cleans_up(self, how):
    job = current_job()
    job.defer("clean up", effect.s("cleaned"))
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    job.start("stuck", waits.s("called", "never"))
    note_start(self, "stuck")
    wait_at("never")


def test_a_function_that_is_lost_for_good_sends_its_deferred_job(world, cluster, configure):
    configure(max_lost_deliveries=2)
    cluster.standard()
    result = cleans_up.delay("dies")
    assert until(world.effects) == {"cleaned": 1}
    assert (world.outcomes(result), world.job(result).state) == (["lost"] * 2, "failed")


def test_a_deadline_stops_running_tasks_without_waiting_for_a_heartbeat(world, cluster, configure):
    configure(lease_seconds=600)
    cluster.standard()
    result = cleans_up.apply_async(["hangs"], deadline=100)
    until(lambda: len(world.starts()) == 2)
    world.advance(100)
    with pytest.raises(TaskRevokedError, match="deadline"):
        result.get(PATIENCE)
    assert until(world.effects) == {"cleaned": 1}
    until(lambda: not world.count("ended_jobs", "runs_until IS NOT NULL"))
    assert world.outcomes(result) == ["expired"]


@shared_task(bind=True)
def releases(self, is_async):
    async def use():
        note_start(self, "use")
        await asyncio.sleep(3600 if job.attempt == 1 else 0)

    async def in_a_coroutine():
        try:
            await job.step("use", use)
        finally:
            job.step("release", note_start, self, "release")

    job = current_job()
    if is_async:
        return in_a_coroutine()
    try:
        return job.step("use", waits, "use", "never" if job.attempt == 1 else None)
    finally:
        job.step("release", note_start, self, "release")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_shutdown_runs_no_step_of_a_finally_block(world, cluster, is_async):
    worker, result = cluster.standard(), releases.delay(is_async)
    until(world.starts)
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: not worker.alive)
    cluster.plain_worker("next")
    result.get(PATIENCE)
    assert [each["label"] for each in world.starts()] == ["use", "use", "release"]
