"""A worker that is stuck says so in `status`, in `explain` and to its liveness probe."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from celery import shared_task, signals

from bench.remote_access import token_only
from taskqueues.worker.bot import units
from tests.project import add, folder, note_start, train, wait_at
from tests.support import PATIENCE, command, free_port, frozen, throughout, until

HAS_TASKS = True
GPU = {"dimensions": {"os": "gpu"}, "resources": {"gpu": 1}}


@signals.worker_process_init.connect
def start_badly(**_):
    until(lambda: not (folder() / "hang").exists(), 300)
    if (folder() / "crash").exists():
        time.sleep(0.2)
        os._exit(9)


if os.environ.get("SIGKILL_FAILS"):
    # No test can make the kernel hold a process in a driver, so this drops the signal instead.
    psutil.Process.kill = lambda _: None
    units.KILL_SECONDS = 1


@shared_task(bind=True, **GPU)
def hangs_a_gpu(self):
    note_start(self, subprocess.Popen(["sleep", "300"]).pid)
    wait_at("never")


@shared_task(keep_log=True)
def floods():
    subprocess.run(["head", "-c", "5000000", "/dev/zero"], check=True)


def probe(cluster, host):
    done = command("alive", env=os.environ | cluster.host(host))
    return done.returncode, done.stdout


def stuck(cli):
    return " ".join(cli("status", "--json", code=3)["stuck_workers"])


@pytest.mark.guarantee("no-silent-hang")
@pytest.mark.parametrize("kind", ["plain", "bot", "remote"])
def test_a_worker_that_cannot_start_processes_says_so(app, world, cluster, cli, kind):
    cluster.relay()
    world.open("crash")
    world.open("hang")  # Celery exits if a process dies before the worker is ready
    env = {}
    if kind == "remote":
        cluster.gateway(port := free_port()).wait_ready()
        env = token_only(app, port, "far", "default")
    cluster.bot("w", *["os=a"] * (kind != "plain"), env=env).wait_ready()
    (world.folder / "hang").unlink()
    result = add.apply_async([1, 2], **{"dimensions": {"os": "a"}} if kind != "plain" else {})
    until(lambda: "cannot start processes: they end with exitcode 9" in stuck(cli))
    assert "cannot start processes" in cli("status", code=3)
    assert "w@local cannot start processes" in cli("explain", result.id, code=3)
    assert probe(cluster, "w") == (3, "w@local cannot start processes: they end with exitcode 9.\n")
    (world.folder / "crash").unlink()
    assert result.get(PATIENCE) == 3
    until(lambda: not stuck(cli) and probe(cluster, "w") == (0, "w@local is alive.\n"))


def test_a_slow_start_is_shown_and_fails_the_probe_only_after_its_timeout(
    world, cluster, cli, configure
):
    configure(lease_seconds=1)
    world.open("hang")
    cluster.bot("patient", "os=a")
    cluster.bot("hasty", "os=a", env={"PROJECT_CONF": '{"worker_proc_alive_timeout": 2}'})
    until(lambda: "patient@local has been starting a process for over 1 seconds" in stuck(cli))
    until(lambda: "hasty@local cannot start processes: one took over 2 seconds" in stuck(cli))
    assert (probe(cluster, "patient")[0], probe(cluster, "hasty")[0]) == (0, 3)


@pytest.mark.guarantee("no-silent-hang")
@pytest.mark.guarantee("own-programs")
def test_a_program_that_cannot_be_killed_keeps_only_its_unit(app, world, cluster, cli):
    cluster.relay()
    options, env = ["-c", "2", "--device=gpu=0,1"], {"SIGKILL_FAILS": "1"}
    worker = cluster.bot("old", "os=gpu", "id=box", options=options, env=env)
    result = hangs_a_gpu.apply_async(time_limit=0.5)
    [started] = until(world.starts)
    said = f"cannot kill sleep (pid {started['label']}), so gpu=0 is out of service"
    try:
        assert "TimeLimitExceeded" in world.reach(result, "failed").error
        until(lambda: said in stuck(cli))
        assert said in cli("explain", result.id)
        assert probe(cluster, "box")[0] == 3
        assert train.delay("next").get(PATIENCE) == {"gpu": ["1"]}
        worker.stop()
        cluster.bot("new", "os=gpu", "id=box", options=options, env=env)
        until(lambda: f"new@local {said}" in stuck(cli))
        both = train.apply_async(["both"], resources={"gpu": 2})
        throughout(1, lambda: not both.ready())
    finally:
        os.kill(started["label"], signal.SIGKILL)
    assert both.get(PATIENCE) == {"gpu": ["0", "1"]}
    until(lambda: not stuck(cli))


@pytest.mark.guarantee("no-silent-hang")
def test_a_worker_whose_log_nobody_reads_says_so(cluster, cli, configure):
    configure(lease_seconds=2)
    cluster.relay()
    argv = [sys.executable, "-m", "celery", "-A", "tests.project", "worker", "-c", "1"]
    env = os.environ | cluster.env | cluster.host("w")
    worker = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        result = floods.delay()
        until(lambda: "cannot drain its jobs' output" in stuck(cli))
        assert "cannot drain" in cli("explain", result.id)
        assert probe(cluster, "w")[0] == 3
    finally:
        worker.terminate()
        worker.communicate(timeout=PATIENCE)
    assert result.successful()


def test_a_worker_that_has_lost_its_stand_in_fails_the_probe(cluster):
    worker = cluster.standard("--pool=threads")
    [stand_in] = psutil.Process(worker.pid).children()
    stand_in.kill()
    until(lambda: "has lost the process that renews" in probe(cluster, "w")[1])


def test_the_probe_passes_in_an_outage_and_fails_for_a_frozen_or_absent_worker(
    cluster, postgres, redis, configure
):
    configure(lease_seconds=1)
    assert probe(cluster, "w") == (3, "No worker of this user is running on this host.\n")
    redis.kill()
    worker = cluster.plain_worker("w", env={"PROJECT_CONF": '{"worker_proc_alive_timeout": 1}'})
    until(lambda: probe(cluster, "w")[0] == 0)
    postgres.kill()
    throughout(3, lambda: probe(cluster, "w")[0] == 0)
    with frozen(worker):
        [file] = (cluster.folder / "hosts/w").glob("taskqueues-worker-*")
        os.utime(file, (0, time.time() - 11))
        assert "has been frozen" in probe(cluster, "w")[1]
    worker.kill()
    assert "No worker" in probe(cluster, "w")[1]


def test_the_probe_imports_none_of_the_large_libraries():
    argv = [sys.executable, "-X", "importtime", "-m", "taskqueues", "alive"]
    imported = subprocess.run(argv, capture_output=True, text=True).stderr
    assert "taskqueues.liveness" in imported
    assert not any(name in imported for name in ("celery", "sqlalchemy", "click"))
