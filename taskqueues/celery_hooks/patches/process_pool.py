"""Celery's prefork pool, extended to know how its processes are doing and to choose among them.

A process is started for one set of device units, or for none, and keeps that set for life. CUDA
reads its visible devices only once, so a process could not move to another GPU. A call that needs
units goes to the process that has exactly those. If there is none, an idle one is replaced.
"""

import logging
import math
import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from billiard.common import human_status
from billiard.pool import RUN, ApplyResult
from celery.concurrency.asynpool import AsynPool
from celery.worker import WorkController

from taskqueues.model.service import BotPart

logger = logging.getLogger(__name__)

Units = frozenset[BotPart]

_NO_UNITS = Units()
_TOO_SLOW = "too slow"
_LOOK_AGAIN_AFTER = (0.005, 0.02, 0.1, 0.3, 1)
# How many seconds a process that is being replaced gets to run its shutdown handlers.
_EXIT_SECONDS = 10
_GPU = "gpu"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# CUDA names a GPU by its index or its UUID.
_GPU_NAME = re.compile(r"[0-9]+|(GPU|MIG)-.+")


def use_process_pool(worker: WorkController, all_units: Callable[[], Sequence[BotPart]]) -> None:
    celerys = worker.pool_cls
    pool = type("ProcessPool", (ProcessPool, celerys.Pool), {"all_units": staticmethod(all_units)})
    # Celery tells a prefork pool by its module, and `inspect stats` shows that too.
    names = {"Pool": pool, "__module__": celerys.__module__}
    worker.pool_cls = type(celerys.__name__, (celerys,), names)


def set_units(pending: ApplyResult, units: Sequence[BotPart]) -> None:
    """Say which units a call needs. The pool passes the call on only in the event loop."""
    pending.units = Units(units)


class ProcessPool(AsynPool):  # type: ignore[misc]
    # `use_process_pool` sets this on a subclass. It returns all of the worker's units.
    all_units: Callable[[], Sequence[BotPart]]

    def __init__(self, *args: Any, **options: Any) -> None:
        # The units for the process at each index. At first each unit gets one, the GPUs first.
        units = sorted(self.all_units(), key=lambda unit: unit.device != _GPU)
        self._plan = {index: Units([unit]) for index, unit in enumerate(units)}
        self._has_units = bool(units)
        # The calls for which no suitable process is idle.
        self._held_back: list[ApplyResult] = []
        # How each process has ended that failed to start, since one last succeeded.
        self._failed_starts: list[str] = []
        super().__init__(*args, **options)

    @property
    def places_not_ready(self) -> int:
        """The number of places whose process is still to start, and for which no call waits."""
        ready = sum(each.is_up and not _is_retiring(each) for each in self._pool)
        return max(int(self._processes) - ready - len(self._held_back), 0)

    def sets_with_processes(self) -> list[Units]:
        return [each.units for each in sorted(self._pool, key=self._worker_active)]

    def longest_start(self) -> float:
        """Return for how many seconds a process has been starting. Any thread may call this."""
        now = time.monotonic()
        return max((now - x.born_at for x in self._pool.copy() if _is_starting(x)), default=0)

    def why_none_can_start(self) -> str | None:
        """Any thread may call this."""
        timeout, failed = self._proc_alive_timeout, self._failed_starts.copy()
        if self.longest_start() > timeout or _TOO_SLOW in failed[-1:]:
            return f"one took over {timeout:g} seconds, which is worker_proc_alive_timeout"
        return f"they end with {failed[-1]}" if len(failed) > 1 else None

    # What Celery and billiard call

    def WorkerProcess(self, worker: object) -> Any:  # noqa: N802
        process = super().WorkerProcess(worker)
        process.is_up, process.born_at, process.units = False, time.monotonic(), _NO_UNITS
        process.gone_by = math.inf
        return process

    def _create_worker_process(self, index: int) -> Any:
        units = self._plan.get(index, _NO_UNITS)
        with _showing_gpus(units):
            process = super()._create_worker_process(index)
        process.units = units
        return process

    def on_process_alive(self, pid: int) -> None:
        super().on_process_alive(pid)
        for process in self._pool:
            if process.pid == pid:
                process.is_up, self._failed_starts = True, []
        self._try_again()

    def on_job_ready(self, *args: Any) -> None:
        super().on_job_ready(*args)
        if self._has_units:
            self._try_again()

    def process_flush_queues(self, process: Any) -> None:
        """billiard calls this for each process that has exited."""
        super().process_flush_queues(process)
        if not (process.is_up or _is_retiring(process)):
            process._controlled_termination = True  # so that it is counted once
            is_slow = time.monotonic() - process.born_at >= self._proc_alive_timeout
            self._failed_starts.append(_TOO_SLOW if is_slow else human_status(process.exitcode))
        if self._state == RUN:
            self._try_again()

    def _event_process_exit(self, hub: Any, process: Any) -> None:
        """Celery's own handler can miss an exit, and would then notice it only after 5 seconds."""
        # If two have exited together, the second's event arrives for a new process that has got the
        # same descriptor. Celery would stop watching that one.
        if process in self._pool and not wait([process.sentinel], timeout=0):
            return
        super()._event_process_exit(hub, process)
        # The pipe closes a moment before the process can be reaped.
        for seconds in _LOOK_AGAIN_AFTER if process in self._pool else ():
            hub.call_later(seconds, self.maintain_pool)

    def maintain_pool(self) -> None:
        """Kill a process that has not obeyed its SIGTERM. The call that needs its place is waiting.

        A task may have replaced the signal's handler. Python also misses a signal that comes just
        before the process blocks on its pipe, and ignores a `SystemExit` in a finalizer.
        """
        for process in self._pool:
            if process.gone_by < time.monotonic() and process.exitcode is None:
                logger.warning("Killing process %d, which has not exited on SIGTERM", process.pid)
                process.gone_by = math.inf
                os.kill(process.pid, signal.SIGKILL)
        super().maintain_pool()

    def close(self) -> None:
        """The worker is shutting down, and need not wait for a process to load its model."""
        super().close()
        for process in filter(_is_starting, self._pool.copy()):
            process._controlled_termination = True
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def flush(self) -> None:
        self._held_back.clear()
        super().flush()

    def _worker_active(self, process: Any) -> bool:
        """`shrink` stops only processes for which this is false.

        billiard's own answer is false until a process has acknowledged its call.
        """
        is_busy = process.inqW_fd in self._busy_workers or _is_retiring(process)
        return bool(is_busy or super()._worker_active(process))

    def _create_write_handlers(self, hub: Any, *args: Any, **options: Any) -> None:
        super()._create_write_handlers(hub, *args, **options)
        if self._has_units:
            write = hub.consolidate_callback
            hub.consolidate_callback = lambda _writable: self._pass_calls_on(write)

    # Choosing a process

    def _pass_calls_on(self, write: Callable[[list[int]], None]) -> None:
        """`write` passes the first call of `outbound_buffer` to the process at a descriptor."""
        self._retire_unplanned()
        calls = list(self.outbound_buffer)
        self.outbound_buffer.clear()
        for call in calls:
            units, idle = getattr(call, "units", _NO_UNITS), self._idle()
            suitable = [each for each in idle if each.units == units] or ([] if units else idle)
            self.outbound_buffer.append(call)
            # A model that is loaded in any other process could leave the GPU too little memory.
            gpus = {unit for unit in units if unit.device == _GPU}
            on_gpus = [each for each in self._pool if each.units & gpus]
            if suitable and all(each is suitable[0] for each in on_gpus):
                write([suitable[0].inqW_fd])
            elif idle and not suitable and not any(map(partial(self._keeps, units), on_gpus)):
                self._plan_process_for(units, idle)
            # A call that stayed in the buffer would keep the event loop spinning.
            self._held_back += self.outbound_buffer
            self.outbound_buffer.clear()

    def _keeps(self, units: Units, process: Any) -> bool:
        return bool(process.units == units == self._plan.get(process.index))

    def _idle(self) -> list[Any]:
        return [each for each in self._pool if each.is_up and not self._worker_active(each)]

    def _plan_process_for(self, units: Units, idle: list[Any]) -> None:
        coming = (each for each in self._pool if _is_retiring(each) or not each.is_up)
        if any(self._plan.get(each.index) == units for each in coming):
            return
        # Every process that has one of the units must go, or its model would fill that GPU.
        replaced = min(idle, key=lambda each: (units.isdisjoint(each.units), bool(each.units)))
        self._plan = {index: its for index, its in self._plan.items() if units.isdisjoint(its)}
        self._plan[replaced.index] = units
        self._retire_unplanned()

    def _retire_unplanned(self) -> None:
        for process in self._idle():
            if process.units != self._plan.get(process.index, _NO_UNITS):
                process.gone_by = time.monotonic() + _EXIT_SECONDS
                process.terminate_controlled()

    def _try_again(self) -> None:
        self.outbound_buffer.extendleft(reversed(self._held_back))
        self._held_back.clear()


def _is_retiring(process: Any) -> bool:
    return bool(getattr(process, "_controlled_termination", False))


def _is_starting(process: Any) -> bool:
    """While Redis is away the event loop stands still, and does not read that a process is up."""
    with suppress(OSError, ValueError):  # it has just exited
        return not (process.is_up or process.outq._reader.poll(0))
    return False


@contextmanager
def _showing_gpus(units: Units) -> Iterator[None]:
    """Have a process that starts in this block see only its own GPUs."""
    gpus = sorted(unit for device, unit in units if device == _GPU)
    if not (gpus and all(map(_GPU_NAME.fullmatch, gpus))):
        yield
        return
    before, os.environ[_VISIBLE_GPUS] = os.environ.get(_VISIBLE_GPUS), ",".join(gpus)
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VISIBLE_GPUS]
        else:
            os.environ[_VISIBLE_GPUS] = before
