"""A prefork worker's processes: which one gets a job, when one is replaced, and how they stop."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest
from celery import shared_task, signals
from celery.concurrency.asynpool import AsynPool

from bench.remote_access import token_only
from taskqueues import current_job
from taskqueues.local.child import Child
from taskqueues.worker import programs
from tests.project import effect, note_start, sleeps, train
from tests.support import PATIENCE, free_port, signal_all, throughout, until

HAS_TASKS = True
ON_BOTH_GPUS = {"dimensions": {"pool": "mac"}, "resources": {"gpu": 2}}
# What CUDA would have read when the process loaded its model.
process = {"gpus": None, "is_broken": False}

if os.environ.get("POOL_HAS_NO_TIMER"):
    AsynPool.timers = property(lambda _: {})


@signals.worker_process_init.connect
def load_model(**_):
    process["gpus"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    time.sleep(float(os.environ.get("LOAD_SECONDS", "0")))


@shared_task(bind=True, dimensions={"os": "gpu"}, resources={"gpu": 1})
def infers(self, seconds=0):
    time.sleep(seconds)
    held = ",".join(sorted(self.request.devices.get("gpu", ())))
    return {"held": held, "ran_on": process["gpus"], "pid": os.getpid()}


@shared_task(autoretry_for=(RuntimeError,), max_retries=1, default_retry_delay=0.2)
def predicts(kind):
    process["is_broken"] |= kind == "poison"
    if process["is_broken"]:
        raise RuntimeError("CUDA error: device-side assert triggered")
    if kind == "bad":
        raise ValueError(kind)
    return os.getpid()


@shared_task(bind=True)
def saves_when_told(self):
    job = current_job()
    if job.checkpoint:
        return job.checkpoint
    note_start(self, "saves")
    until(lambda: job.stopping)
    job.save_checkpoint(job.stopping)
    return job.hand_back()


@shared_task(bind=True)
def runs_a_program(self, in_step):
    def build():
        if current_job().attempt == 1:
            with subprocess.Popen(["sleep", "300"]) as program:
                note_start(self, "program")
            raise subprocess.CalledProcessError(program.returncode, "sleep")
        return "built"

    if not in_step:
        return build()
    try:
        return current_job().step("build", build)
    except subprocess.CalledProcessError:
        return "fallback"


@shared_task
def leaves_orphans():
    subprocess.run("sleep 0.1 & sleep 0.1 &", shell=True, check=True)
    own = subprocess.Popen(["sh", "-c", "exit 7"])
    time.sleep(1.5)
    return os.getppid() == 1 or os.getpid() == 1, own.wait()


@shared_task
def exits_slowly():
    """Close the pipe by which the pool sees an exit, as a large process does before it has gone."""
    os.closerange(3, 1024)
    time.sleep(0.05)
    os._exit(1)


@shared_task(dimensions={"os": "gpu"}, resources={"gpu": 1})
def handles_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: None)


def gpu_box(cluster, processes, *options, name="box", gpus="0,1", **env):
    options = [f"--concurrency={processes}", f"--device=gpu={gpus}", *options]
    return cluster.bot(name, "os=gpu", options=options, env=env)


def got(results):
    return [each.get(PATIENCE) for each in results]


@pytest.mark.guarantee("own-units")
@pytest.mark.old_celery
@pytest.mark.parametrize(("processes", "used"), [(1, 1), (2, 2), (5, 2)])
def test_a_job_runs_on_the_gpu_that_it_holds_and_processes_are_kept(cluster, processes, used):
    cluster.relay()
    gpu_box(cluster, processes)
    runs = got([infers.delay(0.05) for _ in range(20)])
    assert all(run["held"] == run["ran_on"] for run in runs)
    assert len({run["pid"] for run in runs}) == used


@pytest.mark.guarantee("own-units")
@pytest.mark.old_celery
@pytest.mark.parametrize("how", ["local", "remote", "new processes"])
def test_a_process_is_replaced_for_a_job_with_other_gpus(app, world, cluster, how):
    cluster.relay()
    env, options = {"LOAD_SECONDS": "0.2"}, ["--max-tasks-per-child=1"] * (how == "new processes")
    if how == "remote":
        cluster.gateway(port := free_port()).wait_ready()
        env |= token_only(app, port, "far", "default")
    worker = gpu_box(cluster, 3, *options, gpus="0,1,2", **env)
    counts = random.Random(1).choices([0, 1, 1, 2, 3], k=15)
    results = [infers.apply_async([0.05], resources={"gpu": n} if n else {}) for n in counts]
    for count, run in zip(counts, got(results), strict=True):
        assert not count or (run["held"], run["held"].count(",")) == (run["ran_on"], count - 1)
    assert all(world.outcomes(each) == ["succeeded"] for each in results)
    until(lambda: len(psutil.Process(worker.pid).children()) == 3)


def test_a_process_that_outlives_its_sigterm_is_still_replaced(cluster):
    cluster.relay(), gpu_box(cluster, 1)
    handles_sigterm.delay().get(PATIENCE)
    assert infers.apply_async(resources={"gpu": 2}).get(PATIENCE)["ran_on"] == "0,1"


def test_no_other_process_keeps_a_gpu_that_a_larger_job_takes(world, cluster):
    cluster.relay()
    gpu_box(cluster, 3)
    singles = got([infers.delay(0.2) for _ in range(6)])
    others = [effect.apply_async([name, name], dimensions={"os": "gpu"}) for name in "ab"]
    until(lambda: len(world.starts()) == 2)
    both = infers.apply_async(resources={"gpu": 2})
    throughout(1.5, lambda: not both.ready())
    # End the job in the GPU's process last, so that nothing else happens in the pool after that.
    for start in sorted(world.starts(), key=lambda x: x["pid"] in [y["pid"] for y in singles]):
        world.open(start["label"])
        others["ab".index(start["label"])].get(PATIENCE)
    both.get(PATIENCE)
    assert all(programs.is_gone(run["pid"]) for run in singles)


@pytest.mark.guarantee("own-units")
@pytest.mark.parametrize("second", ["local", "remote"])
def test_two_workers_on_a_host_never_hold_one_unit_at_once(app, world, cluster, second):
    cluster.relay()
    env = cluster.host("shared")
    gpu_box(cluster, 2, name="one", gpus="0", **env)
    first = train.delay("first", "gate")
    until(world.starts)
    if second == "remote":
        cluster.gateway(port := free_port()).wait_ready()
        env |= token_only(app, port, "far", "default")
    gpu_box(cluster, 2, name="two", gpus="0,1", **env)
    later = [train.delay("later", "gate") for _ in range(2)]
    until(lambda: len(world.starts()) == 2)
    throughout(2, lambda: [x["label"] for x in world.starts()] == ["first on 0", "later on 1"])
    world.open("gate")
    got([first, *later])


@pytest.mark.guarantee("ordinary-python")
def test_a_process_may_take_long_to_start(world, cluster, cli):
    cluster.relay()
    options = ["--concurrency=1", "--max-tasks-per-child=1"]
    cluster.worker("w", *options, env={"LOAD_SECONDS": "5"})
    results = [effect.delay(str(n)) for n in range(2)]
    assert got(results) == ["0", "1"]
    assert not cli("status", "--json", code=3)["lost_messages"]


@shared_task(bind=True, max_lost_deliveries=1)
def reports(self, seconds):
    for _ in range(seconds):
        self.update_state(state="PROGRESS")
        time.sleep(1)


@pytest.fixture
def slow_to_change_gpus(app, world, cluster, configure):
    """A remote worker that needs a new process for a job on both of its GPUs."""
    configure(lease_seconds=2, stop_grace_seconds=0)
    cluster.relay()
    cluster.gateway(port := free_port()).wait_ready()
    env = token_only(app, port, "mac", "mac") | {"LOAD_SECONDS": "7"}
    return cluster.plain_worker("w", "--concurrency=1", "--device=gpu=0,1", env=env)


def test_a_remote_job_does_not_time_out_while_it_waits_for_a_process(world, slow_to_change_gpus):
    result = reports.apply_async([4], time_limit=6, **ON_BOTH_GPUS)
    world.all_ended()
    assert world.outcomes(result) == ["succeeded"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT])
def test_a_shutdown_gives_back_a_remote_job_that_waits_for_a_process(
    world, slow_to_change_gpus, number
):
    result = reports.apply_async([0], **ON_BOTH_GPUS)
    until(lambda: world.count("live_jobs", "renewed"))
    throughout(1, lambda: world.outcomes(result) == [None])
    os.kill(slow_to_change_gpus.pid, number)
    until(lambda: world.outcomes(result) != [None])
    assert world.outcomes(result) == ["requeued"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT])
def test_a_shutdown_does_not_wait_for_a_process_to_start(cluster, number):
    worker = cluster.plain_worker(env={"LOAD_SECONDS": "300"})
    worker.wait_ready()
    os.kill(worker.pid, number)
    until(lambda: not worker.alive)


def test_a_process_that_is_slow_to_exit_is_replaced_without_the_pools_timer(
    world, cluster, configure
):
    configure(max_lost_deliveries=1)
    cluster.relay()
    cluster.worker("w", "--concurrency=1", env={"POOL_HAS_NO_TIMER": "1"})
    world.reach(exits_slowly.delay(), "failed")
    assert effect.delay("next").get(PATIENCE) == "next"


def test_a_process_whose_jobs_keep_failing_is_replaced(world, cluster):
    cluster.standard("--concurrency=1")
    world.enqueue_all([predicts.s(kind) for kind in ["bad"] * 40 + ["sound"] * 50])
    world.all_ended()
    predicts.delay("poison")
    results = [predicts.delay("sound") for _ in range(40)]
    world.all_ended()
    assert sum(each.failed() for each in results) <= 4


def test_bad_inputs_seldom_cost_a_process(world, cluster):
    worker = cluster.standard("--concurrency=1")
    mixed = random.Random(1).choices(["sound", "bad"], [3, 1], k=500)
    world.enqueue_all([predicts.s(kind) for kind in mixed + ["bad"] * 200])
    world.all_ended()
    assert 1 <= worker.output().count("replacing their process") <= 9


@pytest.mark.old_celery
def test_shrinking_the_pool_costs_no_job_a_delivery(app, world, cluster):
    worker = cluster.standard("--concurrency=4")
    world.enqueue_all([sleeps.s(0.06) for _ in range(150)])
    while left := world.count("live_jobs"):
        [reply] = app.control.pool_shrink(1, reply=True, limit=1, timeout=PATIENCE)
        if "ok" in reply["w@local"]:
            app.control.pool_grow(1, reply=True, limit=1, timeout=PATIENCE)
            until(lambda: world.count("live_jobs") <= max(left - 5, 0))
    assert Counter(world.sql("SELECT state, attempts FROM all_jobs")) == {("succeeded", 1): 150}
    until(lambda: len(psutil.Process(worker.pid).children()) == 4)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_sigterm_to_every_process_is_a_warm_shutdown(world, cluster, pool):
    worker = cluster.standard("--concurrency=4", f"--pool={pool}")
    plain, saves = effect.delay("plain", "gate"), saves_when_told.delay()
    others = [runs_a_program.delay(in_step) for in_step in (False, True)]
    until(lambda: len(world.starts()) == 2 + len(others))
    main = psutil.Process(worker.pid)
    signal_all([main, *main.children(recursive=True)], signal.SIGTERM)
    until(lambda: world.outcomes(saves) == ["handed_back"])
    world.open("gate")
    until(lambda: not worker.alive)
    cluster.plain_worker("next")
    assert got([plain, saves, *others]) == ["plain", "shutdown", "built", "built"]
    assert world.outcomes(plain) == ["succeeded"]
    assert all(world.outcomes(each) == ["interrupted", "succeeded"] for each in others)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_as_pid_1_a_worker_reaps_orphans_and_leaves_other_children_alone(cluster, pool):
    alone = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a PID namespace")
    cluster.relay()
    argv = [*alone, sys.executable, "-m", "celery", "-A", "tests.project", "worker", "-c", "2"]
    env = os.environ | cluster.env | cluster.host("pod")
    pod = Child("pod", [*argv, f"--pool={pool}"], cluster.logs / "pod", ready="", env=env)
    cluster.roles.append(pod)
    pod.start()
    assert got([leaves_orphans.delay() for _ in range(2)]) == [[True, 7]] * 2
    [worker] = psutil.Process(pod.pid).children()
    until(lambda: not any(programs.is_gone(each.pid) for each in worker.children()))
    worker.terminate()
    until(lambda: not pod.alive)
