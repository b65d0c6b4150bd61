"""Telling operators that a worker is stuck: through PostgreSQL, and through its liveness file.

An outage of PostgreSQL or Redis is no trouble of the worker's, since a restart would not help.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from taskqueues import liveness
from taskqueues.background import Loop
from taskqueues.errors import TaskQueuesError
from taskqueues.model.service import BotPart
from taskqueues.model.text import printable
from taskqueues.servers.interface import DirectServers
from taskqueues.worker import programs

if TYPE_CHECKING:
    from taskqueues.worker.main.process import MainProcess

logger = logging.getLogger(__name__)

# A gateway keeps a remote worker's report for three times as long.
_REPORT_SECONDS = 5
_SHORTEST_FREEZE = 10
_MOST_CHARACTERS = 1000


class Health:
    def __init__(self, main: "MainProcess", *, is_green: bool) -> None:
        self._main = main
        self._lease = main.servers.settings.lease_seconds
        self.file = liveness.own_file()
        # Their jobs will run again, and must not do so beside their old programs.
        for mark in liveness.take_marks_of_dead_workers() if self.file else ():
            programs.kill(mark)
        # Stores the worker's trouble, or None once it is over. A remote worker replaces this.
        self.report: Callable[[str | None], None] = self._report_directly
        self.stuck_units: set[BotPart] = set()
        self._reported: str | None = None
        self._reported_at = 0.0
        self._is_finished = False
        self.loop = Loop("checking the worker's health", self._check, beside_gevent=is_green)
        self._servers = main.servers.with_own_connections() if is_green else main.servers

    def finish(self) -> None:
        self._is_finished = True
        if self.file:
            self.file.unlink(missing_ok=True)
        if self._reported:
            with suppress(TaskQueuesError):  # the report expires by itself
                self.report(None)

    def _check(self) -> float:
        if self._is_finished:
            self.loop.ask_to_stop()
            return 0
        trouble = printable(", and ".join(self._troubles()))[:_MOST_CHARACTERS] or None
        if self.file:
            good_for = max(2 * self._lease, _SHORTEST_FREEZE)
            with suppress(OSError):  # the disk is full, or the folder has gone
                liveness.write(
                    self.file, self._main.worker.hostname, trouble, good_for, self._marks()
                )
        # A slow start is worth knowing about, but a restart would only begin it again.
        processes = self._main.processes
        if not trouble and processes and processes.longest_start() > self._lease:
            trouble = f"has been starting a process for over {self._lease:g} seconds"
        is_old = time.monotonic() > self._reported_at + _REPORT_SECONDS
        if trouble != self._reported or (trouble and is_old):
            self.report(trouble)
            if trouble and trouble != self._reported:
                # Another thread logs it, since the trouble may be that the log is blocked.
                self._main.in_event_loop(lambda: logger.error("This worker %s", trouble))
            self._reported, self._reported_at = trouble, time.monotonic()
        return 1

    def _marks(self) -> list[int]:
        running = self._main.supervisor.assignments() if self._main.has_processes else ()
        return [job.mark for each in running if (job := each.remainder)]

    def _troubles(self) -> Iterator[str]:
        main = self._main
        if main.processes and (why := main.processes.why_none_can_start()):
            yield f"cannot start processes: {why}"
        if main.stand_in and main.stand_in.is_gone and not self._is_finished:
            yield "has lost the process that renews its leases while a task holds the GIL"
        locks = main.resources.locks
        stuck = {pid: [unit] for unit, pid in (locks.stuck() if locks else {}).items()}
        for each in main.supervisor.assignments():
            if pid := each.unkillable:
                stuck[pid] = each.holding.locks
        self.stuck_units = {unit for units in stuck.values() for unit in units}
        for pid, units in stuck.items():
            labels = ", ".join(unit.label for unit in units)
            yield f"cannot kill {programs.describe(pid)}" + (
                labels and f", so {labels} is out of service"
            )
        if main.logs.is_blocked(self._lease):
            yield "cannot drain its jobs' output, since nothing reads its own stderr"
        elif main.supervisor.loop.is_stuck(self._lease) and main.has_processes:
            yield "cannot stop jobs, since the thread that does so is blocked"

    def _report_directly(self, trouble: str | None) -> None:
        cast(DirectServers, self._servers).report_trouble(self._main.worker.hostname, trouble)
