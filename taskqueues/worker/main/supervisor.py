"""Watching over the turns that a worker has handed to its pool, and stopping their runs.

A set is cut when one of its jobs has run for 50 ms. From then on its turn is only that job, so a
time limit or a terminate cannot hit another.

There is one way to stop a run, whatever the cause. Its process gets SIGTERM, which raises
`SystemExit` in the task. Once it has exited, or its grace is over, it is killed with every program
that the job has started. Only once those are gone does the worker record the outcome, and free the
job's resources. If one cannot be killed, the outcome is recorded all the same after a while, but
the resources stay taken until it has gone.

In a pool without processes, the job's coroutine is cancelled instead, or its greenlet is killed. A
plain function on a thread cannot be stopped, and goes on without being able to commit.

Only the supervisor's own thread cuts and stops. Other threads and signal handlers ask it to.
"""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from billiard.pool import SIG_SOFT_TIMEOUT
from celery.exceptions import SoftTimeLimitExceeded

from taskqueues.background import Loop
from taskqueues.model.attempts import Delivery
from taskqueues.model.batching import CUT_SECONDS
from taskqueues.running.run import Stopped
from taskqueues.running.slot import Board, Progress, SharedSlot, Slot, SlotBusy
from taskqueues.settings import Settings
from taskqueues.worker import programs
from taskqueues.worker.bot import units
from taskqueues.worker.bot.resources import Holding

logger = logging.getLogger(__name__)

_TICK = CUT_SECONDS
_EXIT_SECONDS = 2
# A turn that no process has begun after this long is waiting for one to start.
_WAITING_SECONDS = 0.25
# A job that must not overlap its successor is stopped when only this part of its lease is left.
_LAST_OF_LEASE = 1 / 15


class Cause(Enum):
    TERMINATED = auto()
    LEASE_LOST = auto()
    # The worker cannot renew the lease of a job that must not overlap its successor.
    CUT_OFF = auto()
    TIME_LIMIT = auto()
    # An `after_commit` function has overrun the time limit. Its job has already ended.
    SLOW_HOOK = auto()
    SHUTDOWN = auto()
    # The process has ended by itself.
    DIED = auto()


class Remainder(Protocol):
    """The job, or the batch, that is left of a turn once its set has been cut. See `cuts.py`."""

    delivery: Delivery
    # The mark of the programs that it has started. See `worker/programs.py`.
    mark: int
    time_limit: float | None
    soft_time_limit: float | None
    must_not_overlap: bool

    def announce_soft_limit(self) -> None: ...

    def end(self, assignment: "Assignment") -> None:
        """Record and announce the outcome that the assignment's `cause` gives."""


@dataclass(eq=False, kw_only=True)
class Assignment:
    """A turn that the pool has been given."""

    # The turn's first ticket.
    delivery: Delivery
    slot: Slot
    holding: Holding
    # Deals with the other jobs of the slot. It must not block.
    take_over: Callable[[Progress], Remainder]
    # Sends a signal to the run's process. A gevent pool kills the greenlet; other pools do nothing.
    send_signal: Callable[[int], None] = lambda _: None
    may_take_more: bool
    remainder: Remainder | None = None
    stop_signal: int = signal.SIGTERM
    # Why another thread wants the run stopped, and why it has been stopped.
    asked_for: Cause | None = None
    cause: Cause | None = None
    # What the pool has reported, if the process died.
    death: BaseException | None = None
    kill_at: float = 0
    has_ended: bool = False
    is_released: bool = False
    has_had_soft_limit: bool = False
    # When the supervisor must next check it. An asyncio pool has thousands.
    check_at: float = 0
    handed_at: float = field(default_factory=time.monotonic)
    waits_for_process: bool = False
    seconds_waited: float = 0
    # The pid of a process of the job that has long outlived SIGKILL.
    unkillable: int | None = None

    def deliveries(self) -> list[Delivery]:
        """Return the sets in which the turn may hold claims now."""
        if self.remainder:
            return [self.remainder.delivery]
        with suppress(SlotBusy):
            progress = self.slot.progress()
            return [each for each in (progress.delivery, progress.upcoming) if each] or [
                self.delivery
            ]
        return []

    def has_any(self, ids: set[str]) -> bool:
        return any(not ids.isdisjoint(delivery.ids) for delivery in self.deliveries())


class Leases(Protocol):
    """What the supervisor needs of the heartbeat."""

    def beat_soon(self) -> None: ...

    def lease_left(self, age: float) -> float: ...


class Supervisor:
    leases: Leases

    def __init__(
        self,
        on_freed: Callable[[], None],
        settings: Settings,
        *,
        has_processes: bool,
        shares_loop: bool,
    ) -> None:
        """`has_processes` is true for the prefork pool, the only one whose runs can be killed."""
        self._on_freed = on_freed
        self._grace = settings.stop_grace_seconds
        self._last_of_lease = settings.lease_seconds * _LAST_OF_LEASE
        self._has_processes = has_processes
        # The jobs on an event loop do not wait for one another, so their cuts are not urgent.
        self._shortest_pause = _TICK / 2 if shares_loop else 0.005
        if has_processes:
            Board.shared()  # before the pool forks
        self._assignments: dict[Assignment, None] = {}
        # Keeps an assignment from being released, and its slot reused, while it is looked at.
        self._lock = threading.RLock()
        self.loop = Loop("supervising jobs", self._look_at_all)
        # Set in a cold shutdown. Celery would stop only the runs that it has seen begin.
        self.is_stopping_all = False

    def new_slot(self) -> Slot:
        if self._has_processes:
            return SharedSlot.empty([each.slot for each in self.assignments()])
        return Slot()

    def watch(self, assignment: Assignment) -> None:
        self._assignments[assignment] = None

    def assignments(self) -> list[Assignment]:
        return list(self._assignments.copy())

    def ask_to_stop(self, assignment: Assignment, cause: Cause) -> None:
        """Any thread, and a signal handler, may call this. Only the first call counts."""
        assignment.asked_for = assignment.asked_for or cause
        self.loop.wake()

    def release(self, assignment: Assignment, cause: Cause | None = None) -> None:
        """The pool is done with it. Give a `cause` if its turn did not come to its end.

        A run that was stopped or died is still watched, until it is gone.
        """
        with self._lock:
            assignment.cause, assignment.is_released = assignment.cause or cause, True
            if assignment.cause and self._has_processes:
                self.loop.wake()
            else:
                self._forget(assignment)

    def release_stopped(self) -> None:
        """Call this as the worker exits, when its pool is gone."""
        deadline = time.monotonic() + _EXIT_SECONDS
        for assignment in self.assignments():
            assignment.kill_at = 0
        self._grace = 0
        self._look_at_all()
        while self._has_processes and time.monotonic() < deadline:
            if not any(each.cause for each in self.assignments()):
                return
            time.sleep(self._look_at_all())
        with self._lock:
            for assignment in self.assignments():
                self._forget(assignment)

    def _look_at_all(self) -> float:
        now = time.monotonic()
        wake_at = now + _TICK
        for each in self.assignments():
            is_urgent = each.asked_for or each.cause or self.is_stopping_all
            if each.check_at <= now or (is_urgent and not each.unkillable):
                try:
                    with self._lock, suppress(SlotBusy):
                        if each in self._assignments:
                            each.check_at = now + self._look_at(each)
                except Exception:
                    logger.exception("Could not see to job %r", each.delivery.ids[0])
            if each.check_at < wake_at:
                wake_at = each.check_at
        return max(wake_at - now, self._shortest_pause)

    def _look_at(self, assignment: Assignment) -> float:
        """Check one assignment, and return the seconds until it needs checking again."""
        if assignment.cause:
            return self._see_to_its_end(assignment)
        slot, cause = assignment.slot, assignment.asked_for
        cause = cause or (Cause.SHUTDOWN if self.is_stopping_all else None)
        is_due = cause or slot.age >= CUT_SECONDS
        if is_due and not assignment.remainder:
            progress = slot.cut(0 if cause else CUT_SECONDS)
            assignment.remainder = assignment.take_over(progress) if progress else None
        if cause:
            self._stop(assignment, cause)
            return 0
        if job := assignment.remainder:
            pause = self._enforce_limits(assignment, job)
            is_at_risk = job.must_not_overlap and not assignment.cause
            return min(pause, self._stop_if_cut_off(assignment)) if is_at_risk else pause
        if self._has_processes:
            self._note_waiting(assignment)
        return CUT_SECONDS - slot.age

    def _note_waiting(self, assignment: Assignment) -> None:
        """Have the heartbeat say that the ticket is here, or the relay would take it for lost."""
        was_waiting, waited = assignment.waits_for_process, time.monotonic() - assignment.handed_at
        assignment.waits_for_process = waited > _WAITING_SECONDS and not assignment.slot.pid
        if assignment.waits_for_process:
            assignment.seconds_waited = waited
            if not was_waiting:
                self.leases.beat_soon()

    def _stop_if_cut_off(self, assignment: Assignment) -> float:
        left = self.leases.lease_left(assignment.slot.age)
        if left > self._last_of_lease or not assignment.slot.is_in_job:
            return max(left - self._last_of_lease, _TICK)
        self._stop(assignment, Cause.CUT_OFF)
        assignment.kill_at = min(assignment.kill_at, time.monotonic() + left)
        return 0

    def _enforce_limits(self, assignment: Assignment, job: Remainder) -> float:
        used, hard = assignment.slot.seconds_used, job.time_limit or math.inf
        soft = job.soft_time_limit or math.inf
        if used < soft:  # it starts again for each `after_commit` function
            assignment.has_had_soft_limit = False
        elif not assignment.has_had_soft_limit:
            assignment.has_had_soft_limit = True
            if assignment.slot.interrupt:
                assignment.slot.interrupt(SoftTimeLimitExceeded())
            elif self._has_processes and (pid := assignment.slot.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, SIG_SOFT_TIMEOUT)
            else:  # its coroutine has not begun
                assignment.has_had_soft_limit = False
                return _TICK if used < hard else self._stop_for_time(assignment)
            job.announce_soft_limit()
        if used >= hard:
            return self._stop_for_time(assignment)
        return min(_TICK, hard - used) if assignment.has_had_soft_limit else min(soft, hard) - used

    def _stop_for_time(self, assignment: Assignment) -> float:
        self._stop(assignment, Cause.TIME_LIMIT if assignment.slot.is_in_job else Cause.SLOW_HOOK)
        return 0

    def _stop(self, assignment: Assignment, cause: Cause) -> None:
        if cause is Cause.SHUTDOWN:
            assignment.slot.note_shutdown()
        # From here on the pool process begins no job, and does not leave its slot for other work.
        assignment.slot.order_stop()
        assignment.cause, assignment.kill_at = cause, time.monotonic() + self._grace
        job_id = (assignment.remainder or assignment).delivery.ids[0]
        if cause in (Cause.TERMINATED, Cause.LEASE_LOST):
            logger.warning("Job %r is no longer this worker's; stopping it", job_id)
        elif cause is Cause.CUT_OFF:
            logger.warning("Job %r has concurrency=1, and its lease is running out", job_id)
        elif cause is Cause.SLOW_HOOK:
            logger.error("A function after the commit of %r overran the time limit", job_id)
        if assignment.slot.interrupt:
            assignment.slot.interrupt(Stopped())
            return
        if not self._has_processes:  # the run may never end, so do not wait for that
            assignment.kill_at = 0
        assignment.send_signal(assignment.stop_signal)

    def _see_to_its_end(self, assignment: Assignment) -> float:
        """Kill a run that was stopped or died, once its grace is over, and then its programs."""
        if not self._has_processes:
            # A terminated job has ended already, and is shown as stopping while its task runs.
            if assignment.cause is not Cause.TERMINATED and time.monotonic() >= assignment.kill_at:
                _end(assignment)
            return _TICK
        pid, now = assignment.slot.pid, time.monotonic()
        # A process that has died by itself gets no grace, and has no `kill_at` yet.
        assignment.kill_at = assignment.kill_at or now
        left = [pid] if pid and not programs.is_gone(pid) else []
        if left and now >= assignment.kill_at:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        is_overdue = now > assignment.kill_at + units.KILL_SECONDS
        if is_overdue or not left:
            left += [each.pid for each in programs.kill(_remainder_of(assignment).mark, pid)]
        if is_overdue or not left:
            _end(assignment)
        assignment.unkillable = left[0] if left and is_overdue else None
        # A process that had not begun the turn yet will still read the slot, to see the stop.
        if not left and (pid or assignment.is_released):
            self._forget(assignment)
        return 1 if assignment.unkillable else _TICK / 2

    def _forget(self, assignment: Assignment) -> None:
        if assignment.cause:
            _end(assignment)
        self._assignments.pop(assignment, None)
        if assignment.holding.amounts:
            self._on_freed()


def _remainder_of(assignment: Assignment) -> Remainder:
    assignment.remainder = assignment.remainder or assignment.take_over(assignment.slot.progress())
    return assignment.remainder


def _end(assignment: Assignment) -> None:
    if not assignment.has_ended:
        assignment.has_ended = True
        _remainder_of(assignment).end(assignment)
