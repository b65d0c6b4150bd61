"""The process that renews a worker's leases while a task holds the worker's GIL.

In every pool but prefork, tasks run in the main process. A native call that keeps the GIL stops all
of its threads, the heartbeat too. So such a worker tells a small process of its own about each job
before it claims the job, and after each renewal. If the renewals stop while the worker is still
running, that process makes them instead.
"""

import atexit
import mmap
import os
import signal
import time
from _thread import RLock
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_double
from pathlib import Path
from typing import Any

import billiard
import psutil

from taskqueues.model.attempts import Delivery
from taskqueues.servers.interface import Servers
from taskqueues.servers.renewer import Renewer
from taskqueues.worker import programs

_START_SECONDS = 60
# The ids and the token of each of some deliveries.
_Claims = list[tuple[list[str], str]]


class StandIn:
    def __init__(self, servers: Servers, health_file: Path | None, *, is_green: bool) -> None:
        # A fork is cheaper, and keeps the user's `do_connect` hooks. But it is not safe on macOS,
        # and under gevent the user's greenlets would go on running in it.
        can_fork = psutil.LINUX and not is_green
        context = billiard.get_context("fork" if can_fork else "spawn")
        reading, self._pipe = context.Pipe(duplex=False)
        started, says_started = context.Pipe(duplex=False)
        renewer = servers if can_fork else Renewer(servers.settings)
        # In shared memory: when the last renewal began that the stand-in has made.
        self.renewed_at: c_double = (
            c_double.from_buffer(mmap.mmap(-1, 8)) if can_fork else context.RawValue("d")
        )
        self._process = context.Process(
            target=_stand_by,
            args=(reading, says_started, renewer, os.getpid(), health_file, self.renewed_at),
        )
        self._process.start()
        reading.close()
        says_started.close()
        with suppress(OSError), started:  # a spawned one takes a second or two
            started.poll(_START_SECONDS)
        self._lock = RLock()
        self._owner = os.getpid()
        atexit.register(self.stop)

    def before_claim(self, *deliveries: Delivery) -> None:
        self._send(deliveries, None)

    def after_renewal(
        self, deliveries: Iterable[Delivery], began: float, *, stopping: bool
    ) -> None:
        """`began` is from `time.monotonic`. A task may have held the GIL for long since then."""
        self._send(deliveries, (began, stopping))

    @property
    def is_gone(self) -> bool:
        return programs.is_gone(self._process.pid)

    def stop(self) -> None:
        if os.getpid() == self._owner and self._process.is_alive():
            with suppress(psutil.Error):
                psutil.Process(self._process.pid).kill()
            self._process.join()

    def _send(self, deliveries: Iterable[Delivery], renewal: tuple[float, bool] | None) -> None:
        claims = [(each.ids, each.token) for each in deliveries]
        with self._lock, suppress(OSError):  # it has been killed, which `Health` reports
            self._pipe.send((claims, renewal))


def _stand_by(
    pipe: Any,
    says_started: Any,
    servers: Servers | Renewer,
    pid: int,
    health_file: Path | None,
    renewed_at: c_double,
) -> None:
    # These often go to all of a worker's processes, and the worker then still has jobs to finish.
    for name in ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP"):
        if number := getattr(signal, name, None):
            signal.signal(number, signal.SIG_IGN)
    says_started.send(None)
    lease = servers.settings.lease_seconds
    # A claim that was announced just before a renewal may be missing from it, so it is kept until
    # the next.
    older: _Claims = []
    newer: _Claims = []
    is_stopping, due_at = False, time.monotonic() + lease / 2
    with suppress(EOFError, OSError, psutil.NoSuchProcess):  # the worker has gone
        worker = psutil.Process(pid)
        while True:
            if pipe.poll(min(max(due_at - time.monotonic(), 0), 1)):
                claims, renewal = pipe.recv()
                newer += claims
                if renewal:
                    older, newer, (began, is_stopping) = newer, [], renewal
                    due_at = max(due_at, began + lease / 2)
            # The pipe does not show that the worker has died, since a fork has both of its ends.
            elif not worker.is_running() or programs.is_gone(pid):
                return
            if time.monotonic() >= due_at:
                due_at = time.monotonic() + lease / 4
                if worker.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    _stand_in(servers, older + newer, is_stopping, health_file, renewed_at)


def _stand_in(
    servers: Servers | Renewer,
    claims: _Claims,
    stopping: bool,
    health_file: Path | None,
    renewed_at: c_double,
) -> None:
    if health_file:
        with suppress(OSError):
            os.utime(health_file)
    if claims:
        with suppress(Exception):  # the heartbeat meets the same error, and logs it
            began = time.monotonic()
            servers.renew([Delivery(ids, token, "") for ids, token in claims], stopping=stopping)
            renewed_at.value = began
