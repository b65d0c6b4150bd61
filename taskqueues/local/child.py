"""A child process that logs to a file, and that on Linux dies with its parent."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import printable

_PR_SET_PDEATHSIG = 1
_START_SECONDS = 90
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Child:
    """A child process in its own process group, so that Ctrl-C reaches only the parent."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str | Path],
        log: Path,
        *,
        ready: Callable[[], bool] | str,
        stop_signal: int = signal.SIGTERM,
        kill_signal: int = signal.SIGKILL,
        **popen: Any,
    ) -> None:
        """`ready` is a function that probes the child, or text that it prints once it is ready."""
        self.name = name
        self.argv = argv
        self.log = log
        self._ready = ready
        self._stop_signal = stop_signal
        self._kill_signal = kill_signal
        self._popen = popen
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        # Ask Linux to send the child `kill_signal` when this thread dies, even if by SIGKILL.
        orphaned = _prctl and partial(_prctl, _PR_SET_PDEATHSIG, int(self._kill_signal))
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=orphaned,
                **self._popen,
            )

    def wait_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not (self._ready in self.output() if isinstance(self._ready, str) else self._ready()):
            if not self.alive or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.02)

    def output(self) -> str:
        """Return what it has printed since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def failure(self, what: str) -> TaskQueuesError:
        lines = [line for line in self.output().splitlines() if line.strip()]
        last = " / ".join(printable(line.strip()) for line in lines[-3:]) or "it printed nothing"
        return TaskQueuesError(f"{self.name} {what}: {last}")

    def signal_group(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def ask_to_stop(self) -> None:
        if self._process and self.alive:
            self._process.send_signal(self._stop_signal)
            self.signal_group(signal.SIGCONT)

    def wait(self, patience: float) -> None:
        """Wait for it to end, and kill it after `patience` seconds."""
        if self._process is None:
            return
        for number, seconds in ((self._kill_signal, patience), (signal.SIGKILL, 10)):
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                self.signal_group(number)
        self._process.wait()

    def stop(self, patience: float = 15) -> None:
        self.ask_to_stop()
        self.wait(patience)

    def kill(self) -> None:
        self.wait(0)


def stop_all(children: Sequence[Child], patience: float = 15) -> None:
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + patience
    for child in children:
        child.wait(max(deadline - time.monotonic(), 0))
