"""However a run is stopped, it gets its grace, and then goes with every program that it started."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from celery import shared_task

from taskqueues.worker import programs
from tests.project import folder, note_start, wait_at
from tests.support import PATIENCE, frozen, signal_all, throughout, until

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


@pytest.mark.parametrize("how", ["terminate", "time limit", "lost lease", "cold shutdown"])
def test_a_stopped_run_gets_a_grace_and_leaves_no_program(app, world, lab, configure, how):
    configure(stop_grace_seconds=30, lease_seconds=1.5)
    worker = lab()
    result = runs_programs.apply_async(time_limit=1.5 if how == "time limit" else None)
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


def test_a_job_that_returns_keeps_its_daemons_when_a_later_one_is_stopped(app, world, lab):
    lab()
    world.reach(runs_programs.delay(None, 0), "succeeded")
    later = runs_programs.delay()
    until(lambda: len(world.starts("started")) == 2)
    app.jobs.cancel(later.id, terminate=True)
    assert counts_programs.delay().get(PATIENCE) == 3


def test_without_linux_programs_are_found_by_their_environment(monkeypatch):
    monkeypatch.setattr(programs, "_IN_A_LIMIT", False)
    monkeypatch.setenv("TASKQUEUES_RUN", "")
    programs.set_mark(os.getpid())
    marked = subprocess.Popen(["sleep", "300"])
    programs.set_mark(None)
    with subprocess.Popen(["sleep", "300"]) as other:
        until(lambda: programs.kill(os.getpid()))
        assert (marked.wait(PATIENCE), other.poll()) == (-signal.SIGKILL, None)
        other.kill()
