"""Deciding which jobs keep a log, and choosing how to capture it for each kind of pool."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from celery import Task

from taskqueues.background import Loop
from taskqueues.model.attempts import Claim
from taskqueues.servers.interface import Servers, servers_of
from taskqueues.worker.logs import pipes
from taskqueues.worker.logs.reader import Reader
from taskqueues.worker.logs.writer import LogWriter

Capture = Callable[[Claim], AbstractContextManager[None]]


def keeps_log(task: Task) -> bool:
    own: bool | None = getattr(task, "keep_log", None)
    return servers_of(task.app).settings.keep_logs if own is None else own


class Logs:
    """Stores logs from the main process. Its threads start with the first job that keeps one."""

    def __init__(self, servers: Servers, *, has_processes: bool, is_green: bool) -> None:
        self._writer = LogWriter(
            (servers.with_own_connections() if is_green else servers).append_logs
        )
        self._reader = Reader(self._writer) if has_processes else None
        self._loops = [Loop("storing logs", self._writer.store_due, beside_gevent=is_green)]
        if self._reader:
            self._loops.append(Loop("reading jobs' output", self._reader.read_some))

    def capture_for(self, task: Task) -> Capture:
        """Return how the pool is to capture logs, in a turn that begins with a job of `task`.

        The pool takes only tasks that it has been given before, so the threads start in time.
        """
        for loop in self._loops if keeps_log(task) else ():
            loop.start()
        return pipes.capture if self._reader else self._writer.capture

    def is_blocked(self, seconds: float) -> bool:
        """Say whether the jobs' pipes have not been read for so long."""
        return any(loop.is_stuck(seconds) for loop in self._loops[1:])

    def finish(self, seconds: float) -> None:
        """Wait up to `seconds` for the last lines to be stored."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if (not self._reader or self._reader.is_idle) and self._writer.is_idle:
                return
            time.sleep(0.01)
