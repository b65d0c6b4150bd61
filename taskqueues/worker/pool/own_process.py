"""The life of a prefork pool process: how it starts, and why it ends."""

import logging
import multiprocessing
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from celery import signals

from taskqueues.celery_hooks.patches import prefork
from taskqueues.running.slot import Slot
from taskqueues.worker import as_in_a_script, programs
from taskqueues.worker.bot.units import KILL_SECONDS

logger = logging.getLogger(__name__)

# The bounds of a task's *patience*: how many of its jobs may fail in a row in one process.
_LEAST_PATIENCE, _MOST_PATIENCE = 3, 20
# After this many successes in a row, a task's patience is the least again.
_SUCCESSES_TO_FORGET = 20


def prepare(**_: object) -> None:
    """Celery calls this in each new process."""
    if prefork.is_pool_process():
        prefork.count_tasks()
        prefork.allow_multiprocessing()
        as_in_a_script.reset_signals_in_forks()
        programs.prepare_process()
        signals.worker_process_shutdown.connect(_kill_children)


def _kill_children(**_: object) -> None:
    """billiard skips the exit handlers with which `multiprocessing` would end its pools."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # PyTorch's handler raises when a child is killed
    for child in multiprocessing.active_children():
        child.kill()


def kill_programs(mark: int) -> None:
    """Kill the programs of a job that has timed out, or has found out itself that it is over."""
    programs.set_mark(None)
    deadline = time.monotonic() + KILL_SECONDS
    while programs.kill(mark) and time.monotonic() < deadline:
        # They may include a pool that this process has kept for later jobs.
        prefork.tasks_of_process.is_leaving = True
        time.sleep(0.02)


class _Sigterm:
    """Makes a SIGTERM that the main process has not sent into a warm shutdown of this process.

    systemd sends it to every process of a service. billiard's handler would raise in the task.
    """

    def __init__(self) -> None:
        self._slot: Slot | None = None
        self._billiards: object = None

    @contextmanager
    def deferred(self, slot: Slot) -> Iterator[None]:
        # billiard installs its handler only after `prepare`. Under REMAP_SIGTERM it has none.
        if self._billiards is None:
            self._billiards = signal.getsignal(signal.SIGTERM)
            if callable(self._billiards):
                signal.signal(signal.SIGTERM, self._handle)
        self._slot = slot
        try:
            yield
        finally:
            self._slot = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._slot and not self._slot.is_stopped:
            self._slot.was_signalled = prefork.tasks_of_process.is_leaving = True
            self._slot.note_shutdown()
        elif callable(self._billiards):
            self._billiards(number, frame)


sigterm = _Sigterm()


class _Failures:
    """Has this process replaced if its jobs keep failing, as after a lasting CUDA error.

    Bad inputs look the same at first, and a new process may have to load a model again. So the
    worker gets more patient with a task whenever the process turns out not to be at fault: if a job
    succeeds in it after some have failed, or if a new process fails from its first job on.
    """

    def __init__(self) -> None:
        # By task: the ids of the jobs that have failed since its last success, and the number of
        # successes since its last failure. A task that has never succeeded here has no number.
        self._failed = defaultdict[str, set[str]](set)
        self._successes: dict[str, int] = {}

    def note(self, task: str, job_id: str, patience: int | None, *, succeeded: bool) -> int | None:
        """Count a job. Return the task's new patience, if it may have changed."""
        patience = patience or _LEAST_PATIENCE
        if succeeded:
            harmless = len(self._failed.pop(task, ()))
            count = self._successes[task] = 1 if harmless else self._successes.get(task, 0) + 1
            if count == 1:
                return min(max(patience, 2 * harmless + 1), _MOST_PATIENCE)
            return _LEAST_PATIENCE if count == _SUCCESSES_TO_FORGET else None
        self._failed[task].add(job_id)
        if (count := len(self._failed[task])) < patience:
            return None
        logger.warning("%d jobs of %r in a row have failed; replacing their process", count, task)
        prefork.tasks_of_process.is_leaving = True
        return None if task in self._successes else 2 * count


failures = _Failures()
