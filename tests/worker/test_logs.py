"""What workers of each pool keep of a job's output."""

import asyncio
import ctypes
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
from celery import shared_task
from sqlalchemy import text

from taskqueues import TaskQueuesError, current_job
from taskqueues.testing import drain
from tests.project import folder, note_start, wait_at
from tests.support import PATIENCE, ROOT, until

HAS_TASKS = True
logger = logging.getLogger(__name__)


@shared_task(bind=True, keep_log=True)
def talks(self, name, gate=None):
    note_start(self, name)
    wait_at(gate)
    logger.debug("%s-whispered", name)
    logger.info("%s-logged", name)
    print(f"{name}-printed")
    print(f"{name}-complained", file=sys.stderr)
    subprocess.run(["sh", "-c", f"echo {name}-out; echo {name}-err >&2"], check=True)
    helper = threading.Thread(target=print, args=[f"{name}-threaded"])
    helper.start()
    helper.join()
    ctypes.CDLL(None).puts(f"{name}-native".encode())


@shared_task(keep_log=True)
async def awaits():
    async def child():
        print("from a child task")

    await asyncio.create_task(child())


@shared_task(bind=True, keep_log=True, max_lost_deliveries=1)
def says(self, before, gate=None, after="", dies=False):
    print(before)
    note_start(self, before)
    wait_at(gate)
    print(after)
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)


@shared_task(keep_log=True, batch_size=10)
def batched(number):
    os.write(1, f"number {number}\n".encode())


@shared_task(bind=True, keep_log=True)
def fails_first(self, gate=None):
    print(f"this is try {current_job().attempt}")
    wait_at(gate)
    if not self.request.retries:
        raise self.retry(countdown=0)
    raise ValueError("for good")


@shared_task(bind=True, keep_log=True)
def floods(self):
    os.write(1, b"first \xff\x00\x1b[2J\n")
    print("lone \ud800", "\0")
    subprocess.run("yes 0123456789 | head -c 100000000", shell=True, check=True)
    print("last")
    note_start(self, "flooded")


@shared_task(keep_log=True)
def starts_a_daemon():
    script = "until [ -e go ]; do sleep 0.05; done; echo from the daemon; touch survived"
    subprocess.Popen(["timeout", "90", "sh", "-c", script], cwd=folder())
    print("started it")


@shared_task(bind=True, keep_log=True)
def cleans_up(self):
    try:
        note_start(self, "working")
        wait_at("never")
    finally:
        print("cleaned up")


@shared_task
def undecided():
    print("undecided")
    return os.fstat(1).st_ino


@shared_task(keep_log=False)
def opts_out():
    print("opted out")


def said(log, name):
    return re.findall(rf"\b{name}-(\w+)", log)


def log_of(app, result):
    result.get(PATIENCE, propagate=False)
    return app.jobs.log(result.id)


@contextmanager
def logs_locked(app):
    with app.engine.begin() as connection:
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        connection.execute(text("LOCK taskqueues.log_chunks IN SHARE MODE"))
        yield


PYTHONS = ["logged", "printed", "complained"]
ALL = [*PYTHONS, "out", "err", "threaded", "native"]


@pytest.mark.parametrize("pool", ["prefork", "spawn", "unredirected", "threads", "gevent", "solo"])
def test_each_job_has_its_own_output_and_so_has_the_worker(app, world, cluster, pool):
    conf = {
        "spawn": {"worker_pool_start_method": "spawn", "worker_proc_alive_timeout": 60},
        "unredirected": {"worker_redirect_stdouts": False},
    }
    cluster.env["PROJECT_CONF"] = json.dumps(conf.get(pool, {}))
    has_processes = pool in ("prefork", *conf)
    worker = cluster.standard(f"--pool={'prefork' if has_processes else pool}")
    results = {name: talks.delay(name, "gate") for name in ("ann", "bob")}
    until(lambda: len(world.starts()) == (1 if pool == "solo" else 2))
    world.open("gate")
    for name, result in results.items():
        log = log_of(app, result)
        assert said(log, "(?:ann|bob)") == said(log, name) == (ALL if has_processes else PYTHONS)
    assert "from a child task" in log_of(app, awaits.delay())
    worker.stop()
    for name in results:
        # Two processes' lines can run into each other.
        assert [worker.output().count(f"{name}-{each}") for each in ALL] == [1] * len(ALL)


def test_attempts_and_the_jobs_of_a_batch_have_a_log_each(app, world, cluster):
    batch = world.enqueue_all([batched.s(n) for n in range(10)])
    cluster.standard()
    for number, result in enumerate(batch):
        assert re.findall(r"number (\d)", log_of(app, result)) == [str(number)]

    result = fails_first.delay()
    world.reach(result, "failed")
    assert re.search(r"\Athis is try 2\n.*Traceback.*for good", app.jobs.log(result.id), re.DOTALL)
    app.jobs.retry(result.id)
    until(lambda: "this is try 4" in app.jobs.log(result.id))
    assert re.findall(r"this is try (\d)\n", app.jobs.log(result.id, attempt=1)) == ["1"]
    for wrong in (0, 9, "1"):
        with pytest.raises(TaskQueuesError, match=r"has no attempt .*; give 1 to"):
            app.jobs.log(result.id, wrong)


def test_a_log_outlives_a_killed_process_a_terminate_and_a_killed_worker(app, world, cluster):
    worker = cluster.standard()
    killed = says.delay("first words", after="last words", dies=True)
    assert log_of(app, killed) == "first words\nlast words\n"

    terminated = cleans_up.delay()
    until(lambda: world.starts("working"))
    app.jobs.cancel(terminated.id, terminate=True)
    until(lambda: "cleaned up" in app.jobs.log(terminated.id))

    running = says.delay("so far", "never")
    until(lambda: app.jobs.log(running.id))
    worker.kill()
    assert app.jobs.log(running.id) == "so far\n"


def test_a_flood_ends_while_the_database_takes_no_logs(app, world, cluster):
    worker = cluster.standard()
    main = psutil.Process(worker.pid)
    with logs_locked(app):
        small = says.delay("small")
        until(world.blocked_backends)
        before = main.memory_info().rss
        result = floods.delay()
        world.reach(result, "succeeded")
        assert main.memory_info().rss - before < 50e6
    until(lambda: "last\n" in app.jobs.log(result.id))
    start, left_out, end = re.split(
        r"\n\[\.\.\. ([\d,]+) characters left out \.\.\.\]\n", app.jobs.log(result.id)
    )
    assert start.startswith("first \ufffd\x00\x1b[2J\nlone ? \0\n0123456789\n")
    assert len(start) == 250_000
    assert 740_000 <= len(end) <= 750_000
    assert 0 < len(start) + int(left_out.replace(",", "")) + len(end) - 10**8 < 1000
    assert app.jobs.log(small.id).startswith("small\n")
    assert worker.log.stat().st_size > 10**8


def test_lines_outlast_an_outage_and_a_shutdown(app, world, cluster, postgres):
    worker = cluster.standard()
    result = says.delay("before", "gate", "during")
    until(world.starts)
    postgres.stop()
    world.open("gate")
    until(lambda: "during" in worker.output())
    worker.ask_to_stop()
    postgres.start()
    postgres.wait_ready()
    worker.wait(PATIENCE)
    assert app.jobs.log(result.id).startswith("before\nduring\n")


def test_a_daemon_can_print_after_its_job_and_its_worker_have_ended(app, world, cluster):
    worker = cluster.standard()
    result = starts_a_daemon.delay()
    assert "started it" in log_of(app, result)
    worker.stop()
    world.open("go")
    until((world.folder / "survived").exists)
    until(lambda: "from the daemon" in worker.output())
    assert "from the daemon" not in app.jobs.log(result.id)


def test_a_job_without_a_log_gets_no_pipe_thread_or_row(app, world, cluster):
    worker = cluster.standard("--concurrency=1")
    assert undecided.delay().get(PATIENCE) == worker.log.stat().st_ino
    threads = psutil.Process(worker.pid).num_threads()
    kept = says.delay("kept")
    assert log_of(app, kept)
    assert psutil.Process(worker.pid).num_threads() >= threads + 2
    assert undecided.delay().get(PATIENCE) == worker.log.stat().st_ino
    worker.stop()
    assert world.sql("SELECT DISTINCT job_id FROM taskqueues.log_chunks") == [(kept.id,)]


def test_the_setting_is_for_the_users_tasks_that_do_not_opt_out(configure, request):
    configure(keep_logs="true")
    app, world = map(request.getfixturevalue, ("app", "world"))
    kept, _ = undecided.delay(), opts_out.delay()
    system = app.tasks["taskqueues-prune"].delay()
    cluster = request.getfixturevalue("cluster")
    cluster.relay(), cluster.system_worker(), cluster.plain_worker()
    world.all_ended()
    world.reach(system, "succeeded")
    cluster.retire(cluster.roles)
    assert world.sql("SELECT DISTINCT job_id FROM taskqueues.log_chunks") == [(kept.id,)]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"keep_log": "no"}, "give True or False"), ({"keep_log": True, "outbox": False}, "cannot")],
)
def test_a_wrong_option_is_refused(app, options, remedy):
    def wrong():
        pass

    with pytest.raises(TaskQueuesError, match=remedy):
        app.task(wrong, name="wrong", shared=False, lazy=False, **options)


def test_follow_goes_through_the_retries_and_ends_with_the_job(app, world, cluster, cli):
    cluster.standard()
    result = fails_first.delay("gate")
    argv = ["taskqueues", "-A", "tests.project", "jobs", "log", result.id, "--follow"]
    follower = cluster.role("follower", argv, "this is try 1")
    follower.wait_ready()
    world.open("gate")
    until(lambda: not follower.alive)
    seen = re.findall(
        r"this is try \d\n|--- attempt \d ---|ValueError: for good", follower.output()
    )
    assert seen == [
        "this is try 1\n",
        "--- attempt 2 ---",
        "this is try 2\n",
        "ValueError: for good",
    ]
    assert "for good" not in cli("jobs", "log", result.id, "--attempt=1", "--follow")


def test_follow_ends_though_a_dead_worker_never_completes_the_log(configure, request):
    configure(lease_seconds=2)
    app, cluster, cli = map(request.getfixturevalue, ("app", "cluster", "cli"))
    worker = cluster.standard()
    result = says.delay("so far", "never")
    until(lambda: app.jobs.log(result.id))
    worker.kill()
    assert cli("jobs", "log", result.id, "--follow") == "so far\n"


def test_the_command_prints_no_control_character(world, cli):
    result = says.delay("\x1b[31mred\x1b[0m\t\x1b]0;title\x07 \0 \x9b 1%\r2% [bold]é")
    assert "The log is empty" in cli("jobs", "log", result.id)
    drain()
    printed = cli("jobs", "log", result.id)
    assert printed.startswith("red\t\\x1b]0;title\\x07 \\x00 \\x9b 1%\n2% [bold]é\n")
    assert "no job" in cli("jobs", "log", "unknown", code=1).lower()


def test_the_guides_example(app, cluster, tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/logs.md").read_text(), re.DOTALL)[0]
    # The last line leaves the worker only its stderr.
    no_stdout = "import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 1)"
    (tmp_path / "guide.py").write_text(f"from tests.project import app\n{code}\n{no_stdout}")
    (tmp_path / "make").write_text('#!/bin/sh\necho "made $1"\n')
    (tmp_path / "make").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    cluster.env.update(PROJECT_INCLUDES="guide", PYTHONPATH=str(tmp_path), PATH=path)
    worker = cluster.standard()
    log = log_of(app, app.send_task("guide.build", ["all"]))
    until(lambda: "made all" in worker.output())
    assert re.match(r".{19}Z WARNING guide: The cache is cold\nBuilding all\nmade all\n", log)
