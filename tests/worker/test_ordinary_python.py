"""What works in a script works in a task."""

import faulthandler
import io
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from celery import shared_task

from taskqueues import current_job
from taskqueues.local.child import Child
from taskqueues.worker import programs
from tests.project import app as project
from tests.project import folder, note_start, wait_at
from tests.support import PATIENCE, until

HAS_TASKS = True
# As loguru does when it is imported.
EARLY_STDERR = sys.stderr
logger = logging.getLogger(__name__)
shared_threads = ThreadPoolExecutor(1)
shared_processes = []


@shared_task
def uses_processes(method):
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool, ProcessPoolExecutor(2, context) as executor:
        return [*pool.map(abs, [-1, -2]), *executor.map(abs, [-3, -4])]


@shared_task
def ends_pools_at_once():
    for _ in range(30):
        with multiprocessing.Pool(2) as pool:
            pool.apply_async(time.sleep, [300])


@shared_task(bind=True)
def keeps_processes(self, method, gate):
    context = multiprocessing.get_context(method)
    if not shared_processes:
        shared_processes.append(ProcessPoolExecutor(1, context))
    own = context.Process(target=time.sleep, args=[300 * bool(gate)])
    own.start()
    script = f"sleep {300 * bool(gate)} >/dev/null 2>&1 & echo $!"
    program = shared_processes[0].submit(subprocess.getoutput, script).result()
    note_start(self, [own.pid, shared_processes[0].submit(os.getpid).result(), int(program)])
    wait_at(gate)


@shared_task(keep_log=True)
def uses_streams():
    subprocess.run(["echo", "a program"], stdout=sys.stdout, stderr=sys.stderr, check=True)
    sys.stdout.buffer.write(b"bytes\n")
    with io.TextIOWrapper(sys.stdout.buffer, sys.stdout.encoding) as wrapped:
        print("wrapped", file=wrapped)
    sys.stdout.reconfigure(line_buffering=True)
    faulthandler.enable()
    EARLY_STDERR.write("an early stream\n")
    logger.warning("a record")


def say(text):
    print(f"{text} printed")
    logger.warning("%s logged", text)
    EARLY_STDERR.write(f"{text} written\n")


@shared_task(keep_log=True)
def leaves_threads():
    def later(text, then=lambda: None):
        wait_at("second")
        say(text)
        then()

    def start_another():
        thread = threading.Thread(target=say, args=["stranger"])
        thread.start()
        thread.join()
        (folder() / "said").touch()

    threading.Thread(target=later, args=["stranger", start_another]).start()
    shared_threads.submit(later, "stranger")


@shared_task(keep_log=True)
def comes_second():
    (folder() / "second").touch()
    wait_at("said")
    shared_threads.submit(say, "executor").result()
    thread = threading.Thread(target=say, args=["thread"])
    thread.start()
    thread.join()


@shared_task(keep_log=True)
def prints_and_leaves_a_daemon():
    current_job().start_daemon(["sleep", "0.6"])
    subprocess.run(["head", "-c", "100000", "/dev/zero"], check=True)


if os.environ.get("POPEN_IS_SLOW"):
    # Widen the moment at which `Popen` has made its pipes, and has not yet closed them.
    def slowly(*args, start=subprocess._fork_exec):
        time.sleep(0.2)
        return start(*args)

    subprocess._fork_exec = slowly

    @project.bot_dimensions
    def asks_a_program():
        with (folder() / "polls").open("a") as file:
            file.write(subprocess.check_output(["echo"], text=True))


@pytest.mark.guarantee("ordinary-python")
@pytest.mark.old_celery
def test_a_task_can_use_multiprocessing(cluster):
    cluster.standard()
    results = [uses_processes.delay(each) for each in ("fork", "spawn", "forkserver")]
    assert [each.get(PATIENCE) for each in results] == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_a_task_can_terminate_its_processes(cluster, pool):
    cluster.standard(f"--pool={pool}")
    for result in [ends_pools_at_once.delay() for _ in range(2)]:
        result.get(PATIENCE)


def test_a_spawned_process_finds_the_modules_in_the_working_folder(app, cluster, scratch):
    (scratch / "farm.py").write_text(
        "import multiprocessing, taskqueues\n"
        "app = taskqueues.App('farm')\n"
        "def double(n): return 2 * n\n"
        "@app.task\n"
        "def doubles():\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return pool.map_async(double, [1, 2]).get(50)\n"
    )
    cluster.relay()
    argv = [Path(sys.executable).with_name("celery"), "-A", "farm", "worker", "-c", "1"]
    worker = Child("farm", argv, cluster.logs / "farm", ready="", cwd=scratch)
    cluster.roles.append(worker)
    worker.start()
    assert app.send_task("farm.doubles").get(PATIENCE) == [2, 4]


@pytest.mark.guarantee("own-programs")
@pytest.mark.parametrize(
    ("method", "how"), [("fork", "killed"), ("spawn", "terminated"), ("forkserver", "killed")]
)
def test_a_jobs_processes_stop_with_it_even_if_an_earlier_job_started_them(
    app, world, cluster, configure, method, how
):
    configure(max_lost_deliveries=1)
    cluster.standard("--concurrency=1")
    keeps_processes.delay(method, None).get(PATIENCE)
    result = keeps_processes.delay(method, "never")
    [_, started] = until(lambda: len(world.starts()) == 2 and world.starts())
    if how == "killed":
        os.kill(started["pid"], signal.SIGKILL)
    else:
        app.jobs.cancel(result.id, terminate=True)
    until(lambda: all(map(programs.is_gone, started["label"])))


@pytest.mark.guarantee("ordinary-python")
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_the_standard_streams_work_as_files(app, cluster, pool):
    worker = cluster.standard(f"--pool={pool}")
    result = uses_streams.delay()
    result.get(PATIENCE)
    by_descriptor, by_python = ["a program", "bytes", "wrapped"], ["an early stream", "a record"]
    log = app.jobs.log(result.id)
    for line in by_python + by_descriptor * (pool == "prefork"):
        assert log.count(f"{line}\n") == 1, log
    until(lambda: [worker.output().count(f"{x}\n") for x in by_descriptor + by_python] == [1] * 5)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_thread_that_a_job_leaves_never_writes_to_another_jobs_log(app, cluster, pool):
    worker = cluster.standard("--concurrency=1", f"--pool={pool}")
    leaves_threads.delay().get(PATIENCE)
    result = comes_second.delay()
    result.get(PATIENCE)
    log = app.jobs.log(result.id)
    assert "stranger" not in log
    assert worker.output().count("stranger ") == 9
    assert log.count("executor ") == 3
    assert log.count("thread ") == (3 if pool == "prefork" else 0)


def test_a_new_pool_process_never_blocks_a_thread_that_starts_a_program(world, cluster):
    cluster.relay()
    options = ["--concurrency=2", "--max-tasks-per-child=2"]
    cluster.bot("b", "os=a", options=options, env={"POPEN_IS_SLOW": "1"})
    results = [prints_and_leaves_a_daemon.apply_async(dimensions={"os": "a"}) for _ in range(17)]
    for result in results:
        result.get(PATIENCE)
    polls = (world.folder / "polls").stat().st_size
    until(lambda: (world.folder / "polls").stat().st_size > polls + 1)


def notes_and_yields(number):
    with (folder() / "children").open("a") as file:
        file.write(f"{number}\n")
    time.sleep(0.5)
    subprocess.run(["true"], check=True)


@shared_task(bind=True)
def forks_beside_others(self, number):
    time.sleep(0.1 * number)
    child = multiprocessing.get_context("fork").Process(target=notes_and_yields, args=[number])
    child.start()
    child.join()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return child.exitcode, executor.submit(abs, -number).result()


@pytest.mark.guarantee("ordinary-python")
def test_under_gevent_a_forked_process_does_not_run_the_workers_other_jobs(cluster):
    cluster.standard("--pool=gevent", "--concurrency=8")
    results = [forks_beside_others.delay(number) for number in range(3)]
    assert [list(each.get(PATIENCE)) for each in results] == [[0, 0], [0, 1], [0, 2]]
    assert sorted((folder() / "children").read_text().split()) == ["0", "1", "2"]
