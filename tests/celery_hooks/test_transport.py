"""Messages that a worker holds when it, or Redis, goes away."""

import json

import kombu
import psutil
import pytest

from tests import project
from tests.project import effect
from tests.support import PATIENCE, effects, restart, throughout, until


@pytest.mark.skipif(kombu.VERSION < (5, 7), reason="it needs `unacked_restore_interval`")
def test_countdown_and_running_time_beyond_the_visibility_timeout(world, cluster, monkeypatch):
    options = {"visibility_timeout": 1, "unacked_restore_interval": 0.2}
    options["unacked_restore_throttle"] = 1
    conf = {"broker_transport_options": options, "task_acks_late": True}
    monkeypatch.setenv("PROJECT_CONF", json.dumps(conf))
    cluster.standard("--concurrency=3")
    effect.delay("long", "gate")
    until(world.starts)
    delayed = effect.apply_async(["delayed"], countdown=3)
    project.plain.delay("plain", "gate")
    until(lambda: len(world.starts("plain")) > 1)  # the time-out has struck plain Celery's message
    world.open("gate")
    delayed.get(PATIENCE)
    world.all_ended()
    assert [len(world.starts(label)) for label in ("delayed", "long")] == [1, 1]


@pytest.mark.old_celery
def test_a_worker_that_shuts_down_puts_back_the_messages_it_has_not_started(world, cluster):
    jobs = world.enqueue_all(effects(3, "gate"))
    relay = cluster.relay()
    until(lambda: world.redis.llen("celery") == 3)
    relay.stop()  # so that no audit makes up for a loss
    worker = cluster.worker("w", "--concurrency=1", "--prefetch-multiplier=4")
    until(lambda: world.starts() and not world.redis.llen("celery"))
    assert not world.redis.exists("unacked")
    worker.ask_to_stop()
    until(lambda: "Warm shutdown" in worker.output())
    world.open("gate")
    until(lambda: not worker.alive)
    assert world.redis.llen("celery") == 3 - len(world.starts()) > 0
    cluster.plain_worker("next")
    assert [world.reach(job, "succeeded").attempts for job in jobs] == [1, 1, 1]


@pytest.mark.old_celery
def test_a_worker_with_unacknowledged_messages_outlives_redis(world, cluster, redis, monkeypatch):
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"task_acks_late": True}))
    worker = cluster.standard()
    effect.delay("held", "gate")
    until(world.starts)
    for losses in (1, 2):
        redis.kill()
        until(lambda n=losses: worker.output().count("Connection to broker lost") >= n)
        redis.start()
        effect.delay(f"held {losses}", f"gate {losses}")
        until(lambda n=losses: len(world.starts()) > n)
        world.open("gate")
    assert "Unrecoverable" not in worker.output()


def test_a_job_that_starts_as_redis_is_lost_keeps_its_lease(world, cluster, redis, configure):
    configure(lease_seconds=2)
    worker = cluster.standard("--concurrency=1")
    effect.delay("first")
    until(lambda: "succeeded in" in worker.output())
    inspect = world.app.control.inspect(timeout=PATIENCE, limit=1)
    until(lambda: inspect.active() == {"w@local": []})
    child = psutil.Process(world.starts()[0]["pid"])
    child.suspend()
    try:
        result = effect.delay("second", "gate")
        world.fetched(result)
        for _ in range(2):  # a whole turn of the event loop, which writes the job to the pool
            assert inspect.ping()
        redis.kill()
        until(lambda: "Connection to broker lost" in worker.output())
    finally:
        child.resume()
    until(lambda: world.starts("second"))
    throughout(5, lambda: world.job(result).state == "running")
    world.open("gate")
    assert world.reach(result, "succeeded").attempts == 1


def test_a_worker_reconnects_though_celery_has_stopped_watching_a_process(world, cluster, redis):
    (world.folder / "unwatched.py").write_text(
        "from celery.signals import worker_ready\nfrom tests.project import app\n"
        "@worker_ready.connect\ndef unwatch(sender, **_):\n"
        "    pool = sender.pool._pool\n"
        "    pool._untrack_child_process(pool._pool[0], sender.hub)\n"
    )
    cluster.app_path, cluster.env["PYTHONPATH"] = "unwatched", str(world.folder)
    cluster.standard()
    assert effect.delay("before").get(PATIENCE) == "before"
    restart(redis)
    assert effect.delay("after").get(PATIENCE) == "after"


def test_after_a_reconnect_a_worker_does_not_read_the_jobs_that_it_gives_to_a_process(
    world, cluster, redis
):
    """Celery keeps a killed process's descriptor, whose number another pipe can get."""
    (world.folder / "reused.py").write_text(
        "import copy\nfrom celery.signals import worker_ready\nfrom tests.project import app\n"
        "@worker_ready.connect\ndef reuse(sender, **_):\n"
        "    pool = sender.pool._pool\n"
        "    [process] = pool._pool\n"
        "    pool._fileno_to_outq[process.inq._reader.fileno()] = copy.copy(process)\n"
    )
    cluster.app_path, cluster.env["PYTHONPATH"] = "reused", str(world.folder)
    cluster.standard("--concurrency=1")
    effect.delay("before").get(PATIENCE)
    restart(redis)
    inspect = world.app.control.inspect(timeout=1, limit=1)
    until(lambda: inspect.active() == {"w@local": []})
    child = psutil.Process(world.starts()[0]["pid"])
    child.suspend()  # so that it cannot be the first to read
    try:
        world.fetched(result := effect.delay("after"))
        for _ in range(3):
            until(inspect.ping)
    finally:
        child.resume()
    assert result.get(PATIENCE) == "after"
    assert world.starts("after")[0]["pid"] == child.pid


def test_a_pool_process_does_not_wait_for_a_lock_that_a_thread_held_at_its_fork(world, cluster):
    (world.folder / "locked.py").write_text(
        "import threading\nfrom kombu.utils.objects import cached_property\n"
        "from tests.project import app\n"
        "entered = threading.Event()\n"
        "class Slow:\n"
        "    seconds = 0\n"
        "    @cached_property\n"
        "    def value(self): return entered.set() or threading.Event().wait(self.seconds)\n"
        "class Slower(Slow): seconds = 600\n"
        "threading.Thread(target=lambda: Slower().value, daemon=True).start()\n"
        "entered.wait()\n"
        "@app.task(name='tests.reads')\ndef reads(): return Slow().value\n"
    )
    cluster.relay()
    cluster.app_path, cluster.env["PYTHONPATH"] = "locked", str(world.folder)
    cluster.plain_worker()
    assert world.app.send_task("tests.reads").get(PATIENCE) is False
