"""Starting a role by a fork from a process that has already imported the libraries.

Those imports take a second, which was half of the CPU time of all the tests. The role is a real
process that runs the real command, with its own environment, session and log.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing import forkserver
from pathlib import Path

from taskqueues.local import child

_CONTEXT = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(
    [
        *("celery.apps.worker", "celery.bin.celery", "celery.concurrency.prefork"),
        *("celery.worker.consumer", "sqlalchemy.dialects.postgresql", "taskqueues.cli", __name__),
        "pytest",
    ]
)
# These must take effect before the libraries are imported.
_EARLY_VARIABLES = {
    name: os.environ.get(name)
    for name in ("PATH", "PYTHONPATH", "PYTHONWARNINGS", "REMAP_SIGTERM", "DJANGO_SETTINGS_MODULE")
}
_EARLY_WORDS = ("gevent", "eventlet")


def can_fork(argv, env):
    return all(env.get(name) == value for name, value in _EARLY_VARIABLES.items()) and not any(
        word in " ".join(map(str, argv)) for word in _EARLY_WORDS
    )


def run(argv, env, timeout):
    """Do as `subprocess.run` would with `python -m` and these arguments."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = _AsPopen(argv, env, out, err)
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGKILL)
            raise
        return subprocess.CompletedProcess(argv, code, out.read_text(), err.read_text())


class ForkedChild(child.Child):
    def start(self):
        if not can_fork(self.argv, self._popen["env"]):
            super().start()
            return
        self.log.touch()
        self._log_start = self.log.stat().st_size
        self._process = _AsPopen(self.argv[2:], self._popen["env"], self.log, self.log)


class _AsPopen:
    def __init__(self, argv, env, *logs):
        started, has_session = _CONTEXT.Pipe(duplex=False)
        arguments = list(map(str, argv)), dict(env), logs, has_session
        self._process = _CONTEXT.Process(target=_run_module, args=arguments, name="MainProcess")
        self._process.start()
        started.recv()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.pid, timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run_module(argv, env, logs, has_session):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    gc.freeze()
    os.setsid()
    if child._prctl:
        child._prctl(child._PR_SET_PDEATHSIG, int(signal.SIGKILL))
    has_session.send(None)
    # The server of forks ends, and takes this process along, once nobody holds this pipe.
    os.close(forkserver._forkserver._forkserver_alive_fd)
    for descriptor, log in enumerate(logs, 1):
        with log.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(write_through=True)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    multiprocessing.set_start_method(None, force=True)
    sys.argv = argv
    try:
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    finally:  # as the interpreter would at its exit
        threading._shutdown()
        atexit._run_exitfuncs()
