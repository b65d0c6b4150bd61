"""However a run is stopped, it gets its grace, and then goes with every program that it started."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from celery import shared_task

from taskqueues import current_job
from taskqueues.worker import programs
from tests.project import folder, note_start, wait_at
from tests.support import PATIENCE, frozen, signal_all, throughout, until
from tests.worker.sandbox import refuse_setrlimit

HAS_TASKS = True
PHONE = {"dimensions": {"os": "lab"}, "resources": {"phone": 1}}


def start_programs():
    plain = subprocess.Popen(["sleep", "300"]).pid
    script = "sleep 300 >/dev/null & echo $!"
    daemon = subprocess.check_output(["sh", "-c", script], env={}, start_new_session=True)
    if not (forked := os.fork()):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(300)
    with (folder() / "programs").open("a") as file:
        print(plain, int(daemon), forked, file=file)


def alive(where):
    pids = map(int, (where / "programs").read_text().split())
    found = (each for each in map(psutil.Process, filter(psutil.pid_exists, pids)))
    return [each for each in found if each.status() != psutil.STATUS_ZOMBIE]


@shared_task(bind=True, max_lost_deliveries=1, **PHONE)
def runs_programs(self, gate="never", clean_up=0.3):
    start_programs()
    note_start(self, "started")
    try:
        wait_at(gate)
    finally:
        time.sleep(clean_up)
        note_start(self, f"finally beside {len(alive(folder()))}")


if os.environ.get("SANDBOXED"):
    refuse_setrlimit()


@shared_task(bind=True)
def runs_a_script(self, name):
    """An empty environment stands for that of Apple's programs, which macOS hides."""
    server = current_job().start_daemon(["sleep", "300"]).pid
    background = "sleep 300 >/dev/null & echo $!"
    orphan = subprocess.check_output(["sh", "-c", background], env={})
    daemon = subprocess.check_output(["sh", "-c", background], start_new_session=True)
    script = subprocess.Popen(
        ["sh", "-c", f"env -i setsid {background}; wait"], stdout=subprocess.PIPE
    )
    if not (forked := os.fork()):
        time.sleep(300)
    pids = [orphan, daemon, script.pid, script.stdout.readline(), forked]
    note_start(self, [name, server, *map(int, pids)])
    wait_at("never")


@shared_task(bind=True, **PHONE)
def saves_beside_programs(self):
    start_programs()
    note_start(self, "started")
    while True:
        current_job().save_checkpoint(1)


@shared_task(**PHONE)
def counts_programs():
    return len(alive(folder()))


@pytest.fixture
def lab(world, cluster):
    cluster.relay()
    yield lambda name="lab": cluster.bot(
        name, "os=lab", "id=lab", options=["-c", "2", "--device=phone=a"]
    )
    for each in alive(world.folder):
        each.kill()


@pytest.mark.parametrize(
    "how", ["terminate", "time limit", "soft time limit", "lost lease", "cold shutdown"]
)
def test_a_stopped_run_gets_a_grace_and_leaves_no_program(app, world, lab, configure, how):
    configure(stop_grace_seconds=30, lease_seconds=1.5)
    worker = lab()
    result = runs_programs.apply_async(**{how.replace(" ", "_"): 1.5} if "limit" in how else {})
    until(world.starts)
    after = counts_programs.delay()
    if how == "terminate":
        app.jobs.cancel(result.id, terminate=True)
    elif how == "lost lease":
        with frozen(worker):
            world.reach(result, "failed")
    elif how == "cold shutdown":
        os.kill(worker.pid, signal.SIGQUIT)
        until(lambda: not worker.alive)
        assert not alive(world.folder)
        lab("again")
    assert after.get(PATIENCE) == 0
    assert world.starts("finally beside 3")


def test_a_run_that_outlasts_its_grace_shows_as_stopping_until_it_is_killed(app, world, lab):
    lab()
    result = runs_programs.delay(clean_up=300)
    until(world.starts)
    app.jobs.cancel(result.id)
    throughout(0.5, lambda: world.count("ended_jobs", "runs_until > now()"))
    app.jobs.cancel(result.id, terminate=True)
    assert counts_programs.delay().get(PATIENCE) == 0
    until(lambda: not world.count("ended_jobs", "runs_until IS NOT NULL"))


@pytest.mark.parametrize("who", ["its process", "its worker"])
def test_the_programs_of_a_run_that_died_are_gone_before_its_unit_is_used(world, lab, who):
    worker = lab()
    runs_programs.delay()
    [started] = until(world.starts)
    if who == "its worker":
        signal_all([psutil.Process(worker.pid), psutil.Process(started["pid"])], signal.SIGKILL)
        lab("again")
    else:
        os.kill(started["pid"], signal.SIGKILL)
    assert counts_programs.delay().get(PATIENCE) == 0


@pytest.mark.guarantee("own-programs")
def test_a_new_worker_kills_the_programs_that_a_killed_one_has_left(world, cluster, lab):
    worker = lab()
    runs_programs.apply_async(resources={})
    [started] = until(world.starts)
    [file] = until(lambda: list(Path(cluster.host("lab")["TMPDIR"]).glob("taskqueues-worker-*")))
    until(lambda: json.loads(file.read_text())["marks"])
    signal_all([psutil.Process(worker.pid), psutil.Process(started["pid"])], signal.SIGKILL)
    until(lambda: not worker.alive)
    assert len(alive(world.folder)) == 3
    lab("again")
    until(lambda: not alive(world.folder))


def test_a_job_that_returns_keeps_its_daemons_when_a_later_one_is_stopped(app, world, lab):
    lab()
    world.reach(runs_programs.delay(None, 0), "succeeded")
    later = runs_programs.delay()
    until(lambda: len(world.starts("started")) == 2)
    app.jobs.cancel(later.id, terminate=True)
    assert counts_programs.delay().get(PATIENCE) == 3


@pytest.mark.guarantee("own-programs")
@pytest.mark.parametrize("marks", ["in a limit", "in the environment"])
def test_a_stop_kills_the_jobs_own_programs_and_nobody_elses(app, world, cluster, marks):
    cluster.relay()
    cluster.plain_worker(env={"SANDBOXED": "1"} if marks == "in the environment" else {})
    results = [runs_a_script.delay(name) for name in ("stopped", "other")]
    until(lambda: len(world.starts()) == 2)
    started = {each["label"][0]: each["label"][1:] for each in world.starts()}
    server, *own = started["stopped"]
    try:
        app.jobs.cancel(results[0].id, terminate=True)
        until(lambda: not world.count("ended_jobs", "runs_until IS NOT NULL"))
        assert all(map(programs.is_gone, own))
        assert not any(map(programs.is_gone, [server, *started["other"]]))
    finally:
        for pid in filter(psutil.pid_exists, [server, *own, *started["other"]]):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.guarantee("own-programs")
def test_a_job_that_learns_of_its_end_from_a_checkpoint_leaves_no_program(app, world, lab):
    lab()
    result = saves_beside_programs.delay()
    until(world.starts)
    app.jobs.cancel(result.id, terminate=True)
    assert counts_programs.delay().get(PATIENCE) == 0
