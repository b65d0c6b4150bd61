"""The life of a prefork pool process: how it starts, and why it ends."""

import logging
import multiprocessing
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from celery import signals

from taskqueues.celery_hooks.patches import prefork
from taskqueues.running.slot import Slot
from taskqueues.worker import programs

logger = logging.getLogger(__name__)

_LEAST_FAILURES = 3
_REMEMBERED_SECONDS = 600


def prepare(**_: object) -> None:
    """Celery calls this in each new process."""
    if prefork.is_pool_process():
        prefork.count_tasks()
        prefork.allow_multiprocessing()
        programs.prepare_process()
        signals.worker_process_shutdown.connect(_kill_children)


def _kill_children(**_: object) -> None:
    """billiard skips the exit handlers with which `multiprocessing` would end its pools."""
    for child in multiprocessing.active_children():
        child.kill()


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
                os.register_at_fork(after_in_child=self._restore_default)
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

    def _restore_default(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


sigterm = _Sigterm()


class Patience(NamedTuple):
    """How many jobs of a task may fail in a row in one process, and when that was learnt."""

    failures: int
    learnt_at: float


class _Failures:
    """Has this process replaced if its jobs keep failing, as after a lasting CUDA error.

    Bad inputs look the same at first, and a new process may have to load a model again. So the
    worker gets more patient with a task whenever the process turns out not to be at fault: if a job
    succeeds in it after some have failed, or if a new process fails from its first job on.
    """

    def __init__(self) -> None:
        # By task: the ids of the jobs that have failed since its last success.
        self._failed = defaultdict[str, set[str]](set)
        self._has_succeeded: set[str] = set()

    def note(
        self, task: str, job_id: str, known: Mapping[str, Patience], *, succeeded: bool
    ) -> Patience | None:
        """Count a job. Return the task's new patience, if that has grown."""
        if succeeded:
            self._has_succeeded.add(task)
            if task not in self._failed:
                return None
        now, own = time.monotonic(), known.get(task)
        patience = own.failures if own and now < own.learnt_at + _REMEMBERED_SECONDS else 0
        if succeeded:
            harmless = len(self._failed.pop(task))
            return Patience(2 * harmless + 1, now) if 2 * harmless + 1 >= patience else None
        self._failed[task].add(job_id)
        if (count := len(self._failed[task])) < max(patience, _LEAST_FAILURES):
            return None
        logger.warning("%d jobs of %r in a row have failed; replacing their process", count, task)
        prefork.tasks_of_process.is_leaving = True
        return None if task in self._has_succeeded else Patience(2 * count, now)


failures = _Failures()
