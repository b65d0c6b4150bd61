"""A shutdown ends a worker, whatever its event loop is doing when the signal comes."""

import os
import signal

import psutil
import pytest
from celery import shared_task

from tests.project import note_start, sleeps, wait_at
from tests.support import PATIENCE, signal_all, throughout, until

HAS_TASKS = True
pytestmark = pytest.mark.old_celery
MORE_THAN_A_PIPE_HOLDS = 200_000


@shared_task(bind=True)
def runs_for_hours(self, ballast="", clean_up=None):
    note_start(self, "started")
    try:
        wait_at("end")
    finally:
        note_start(self, "cleaning up")
        wait_at(clean_up)
    return len(ballast)


@shared_task(bind=True, max_lost_deliveries=1)
def starts_once(self, ballast):
    note_start(self, "started")
    wait_at("end")
    return len(ballast)


def assert_clean_exit(*workers):
    until(lambda: not any(worker.alive for worker in workers))
    for worker in workers:
        assert "CRITICAL" not in worker.output()
        assert "ERROR/MainProcess" not in worker.output()


def test_busy_workers_exit_and_lose_no_job(world, cluster):
    cluster.relay()
    workers = [cluster.plain_worker(f"w{n}", "--concurrency=1") for n in range(6)]
    cluster.wait_ready()
    world.enqueue_all([sleeps.s(0.01)] * 300)
    until(lambda: world.count("ended_jobs") > 20)
    for worker in workers:
        os.kill(worker.pid, signal.SIGQUIT)
    assert_clean_exit(*workers)
    cluster.plain_worker("next", "--concurrency=4")
    until(
        lambda: world.count("ended_jobs", "state = 'succeeded' AND task = :t", t=sleeps.name) == 300
    )
    assert not world.count("attempts", "outcome = 'lost'")


def signal_during_handover(world, worker, number, signature):
    """Send the signal while the job's message waits in the pipe to a pool process."""
    pool = psutil.Process(worker.pid).children()
    signal_all(pool, signal.SIGSTOP)
    try:
        result = signature.delay()
        world.fetched(result)
        throughout(0.5, lambda: not world.starts())
        os.kill(worker.pid, number)
        until(lambda: "shutdown (MainProcess)" in worker.output())
        throughout(1.5, lambda: worker.alive)
    finally:
        signal_all(pool, signal.SIGCONT)
    return result


@pytest.mark.parametrize("size", [0, MORE_THAN_A_PIPE_HOLDS])
def test_a_job_on_its_way_to_a_pool_process_is_left_for_another_worker(world, cluster, size):
    worker = cluster.standard("--concurrency=1")
    result = signal_during_handover(world, worker, signal.SIGQUIT, starts_once.s("x" * size))
    assert_clean_exit(worker)
    assert not world.starts()
    world.open("end")
    cluster.plain_worker("next")
    assert result.get(PATIENCE) == size


def test_a_warm_shutdown_runs_a_job_whose_message_is_half_written(world, cluster):
    worker = cluster.standard("--concurrency=1")
    world.open("end")
    large = runs_for_hours.s("x" * MORE_THAN_A_PIPE_HOLDS)
    result = signal_during_handover(world, worker, signal.SIGTERM, large)
    assert_clean_exit(worker)
    assert result.get(PATIENCE) == MORE_THAN_A_PIPE_HOLDS


def test_a_cold_shutdown_stops_a_job_while_the_broker_is_away(world, cluster, redis):
    worker = cluster.standard()
    result = runs_for_hours.delay()
    until(world.starts)
    redis.kill()
    until(lambda: "Connection to broker lost" in worker.output())
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: not worker.alive)
    assert world.starts("cleaning up")
    assert world.outcomes(result) == ["interrupted"]


def test_a_gevent_worker_does_not_take_back_the_job_that_it_stops(world, cluster):
    worker = cluster.standard("--pool=gevent")
    result = runs_for_hours.delay()
    until(world.starts)
    os.kill(worker.pid, signal.SIGQUIT)
    assert_clean_exit(worker)
    assert "Traceback" not in worker.output()
    # A fetch that was under way may bring the job once more, but it is not begun again.
    assert len(world.starts("started")) == 1
    assert world.outcomes(result) in (["interrupted"], ["interrupted"] * 2)


def test_a_cold_shutdown_cuts_a_warm_one_short(world, cluster):
    worker = cluster.standard()
    result = runs_for_hours.delay()
    until(world.starts)
    os.kill(worker.pid, signal.SIGTERM)
    throughout(2, lambda: worker.alive)
    os.kill(worker.pid, signal.SIGQUIT)
    assert_clean_exit(worker)
    assert world.starts("cleaning up")
    assert world.outcomes(result) == ["interrupted"]


def test_a_third_sigquit_ends_the_grace(world, cluster, configure):
    configure(stop_grace_seconds=300)
    worker = cluster.standard()
    result = runs_for_hours.delay(clean_up="never")
    [started] = until(world.starts)
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: world.starts("cleaning up"))
    os.kill(worker.pid, signal.SIGQUIT)
    throughout(2, lambda: worker.alive)
    process = psutil.Process(started["pid"])
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: not worker.alive)
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    assert world.outcomes(result) == ["interrupted"]
