"""Producers where parts of Python's standard library are missing or replaced."""

import subprocess
import sys

import pytest

EVENTLET = "import eventlet; eventlet.monkey_patch()"
# These are imported first, since they choose by the name of the platform what they use.
WINDOWS = """
import asyncio, mmap, multiprocessing.connection, os, select, signal, socket, subprocess, sys, uuid
import billiard.connection, billiard.pool, celery.platforms, psutil
for name in "fcntl grp pwd resource termios tty pty syslog".split():
    sys.modules[name] = None
for module, names in {
    os: "fork register_at_fork getuid geteuid getgid getegid setsid killpg getpgid chown",
    select: "poll epoll POLLIN",
    signal: "SIGKILL SIGQUIT SIGHUP SIGUSR1 SIGUSR2 SIGALRM SIGCHLD SIGSTOP setitimer",
    mmap: "MAP_SHARED MAP_ANONYMOUS",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
"""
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


@pytest.mark.parametrize("platform", [EVENTLET, WINDOWS], ids=["eventlet", "windows"])
def test_a_producer_enqueues_and_waits(app, platform):
    argv = [sys.executable, "-c", platform + PRODUCER]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr
