"""Producers and commands where parts of Python's standard library are missing or replaced."""

import subprocess
import sys

import pytest

from tests.support import ROOT, assert_one_line
from tests.test_broker import on_a_port  # noqa: F401

EVENTLET = "import eventlet; eventlet.monkey_patch()"
WINDOWS = "import tests.as_windows"
PRODUCER = """
import taskqueues, taskqueues.cli, taskqueues.testing
from celery import exceptions
app = taskqueues.App()
@app.task
def add(x, y): ...
add.delay(1, 2)
with app.engine.begin() as connection:
    result = taskqueues.enqueue(connection, add.s(1, 2) | add.s(3), dimensions={"os": "Mac"})
try:
    result.get(0.05)
except exceptions.TimeoutError:
    print(app.jobs.count())
"""


def run(source, *argv):
    argv = [sys.executable, "-c", source, *argv]
    return subprocess.run(argv, capture_output=True, text=True, cwd=ROOT, timeout=200)


@pytest.mark.parametrize("platform", [EVENTLET, WINDOWS], ids=["eventlet", "windows"])
def test_a_producer_enqueues_and_waits(app, on_a_port, configure, platform):  # noqa: F811
    configure(broker_url=f"redis://127.0.0.1:{on_a_port()[1]}")
    done = run(platform + PRODUCER)
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr


def test_no_module_needs_unix_to_be_imported():
    done = run(f"{WINDOWS}\nfor name in tests.as_windows.OUR_MODULES: __import__(name)")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "import fcntl",
        "from billiard.reduction import DupFd",
        "from socket import send_fds",
        "import signal; signal.SIGKILL",
    ],
)
def test_the_simulation_lacks_what_windows_lacks(line):
    assert run(line).returncode == 0
    assert 'File "<string>", line 2' in run(f"{WINDOWS}\n{line}").stderr


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("celery -A taskqueues.local.bare worker", "--pool threads"),
        ("celery -A taskqueues.local.bare worker --pool threads --device gpu=0", "--resource"),
        ("taskqueues relay", "redis://"),  # the tests' Redis is on a Unix socket
        ("taskqueues up", "Linux"),
        ("taskqueues demo", "Linux"),
        ("taskqueues gateway", "Linux"),
    ],
)
def test_what_windows_cannot_do_is_refused_in_one_line(app, line, remedy):
    start = "import runpy, sys; runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    done = run(f"{WINDOWS}\n{start}", *line.split())
    assert_one_line(done, f"does not work on Windows; .*{remedy}")


def test_a_command_escapes_what_its_output_cannot_encode(app, monkeypatch):
    job = app.send_task("żółw")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    argv = [sys.executable, "-m", "taskqueues", "jobs", "show", job.id]
    assert b"\\u017c" in subprocess.check_output(argv)
