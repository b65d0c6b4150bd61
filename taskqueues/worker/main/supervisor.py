"""Watching over the deliveries that a worker has handed to its pool, and stopping their runs.

There is one way to stop a run, whatever the cause. Its process gets SIGTERM, which raises
`SystemExit` in the task. Once it has exited, or its grace is over, it is killed with every program
that it has started. Only once those are gone does the worker record the jobs' outcomes, and free
their resources. In a pool without processes a run cannot be killed, so the outcomes are recorded at
once.

A pack is cut when one of its jobs runs on, is stopped or dies. From then on it is that one job.
"""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import psutil
from celery import states
from celery.exceptions import TimeLimitExceeded

from taskqueues.model.attempts import Delivery, Ending, Outcome
from taskqueues.model.batching import BATCH_OVERRAN, OVERRUN_SECONDS
from taskqueues.model.messages.results import encode_error
from taskqueues.running.slot import TRAYS, Board, SharedSlot
from taskqueues.worker import programs
from taskqueues.worker.bot.resources import Holding

logger = logging.getLogger(__name__)

_TICK = OVERRUN_SECONDS
_EXIT_SECONDS = 2


class Cause(Enum):
    TERMINATED = auto()
    LEASE_LOST = auto()
    TIME_LIMIT = auto()
    # An `after_commit` function has overrun the time limit. Its job has already ended.
    SLOW_HOOK = auto()
    SHUTDOWN = auto()
    # The process has ended by itself.
    DIED = auto()


@dataclass(eq=False, kw_only=True)
class Assignment:
    """A delivery that the pool has been given."""

    delivery: Delivery
    slot: SharedSlot
    holding: Holding
    time_limit: float | None = None
    soft_time_limit: float | None = None
    # Sends a signal to the run's process. A gevent pool kills the greenlet; other pools do nothing.
    send_signal: Callable[[int], None]
    raise_soft_limit: Callable[[], None]
    # For a pack whose jobs run in turn: it sees to all of them but the one at this index.
    split_pack: Callable[[int], None] | None = None
    # The index of the job at which it was cut.
    cut_at: int | None = None
    stop_signal: int = signal.SIGTERM
    cause: Cause | None = None
    # How its process died.
    detail: str = ""
    kill_at: float = 0
    is_recorded: bool = False
    # The index, in the delivery, of the job in which the soft time limit has already been raised.
    warned_job: int | None = None


class Supervisor:
    def __init__(
        self,
        record: Callable[[Delivery, list[Ending]], None],
        on_freed: Callable[[], None],
        grace: float,
        *,
        has_processes: bool,
    ) -> None:
        """`record` queues endings to be settled, and must not block.

        `has_processes` is true for the prefork pool, the only one whose runs can be killed.
        """
        self._record = record
        self._on_freed = on_freed
        self._grace = grace
        self._has_processes = has_processes
        self._board = Board.shared()
        self._by_slot: dict[int, Assignment] = {}
        # Set in a cold shutdown. Celery would stop only the runs that it has seen begin.
        self.is_stopping_all = False

    def new_slot(self, *, with_tray: bool) -> SharedSlot:
        taken = {each.slot.tray for each in self.assignments()} if with_tray else ()
        free = (tray for tray in range(TRAYS if with_tray else 0) if tray not in taken)
        return self._board.new_slot(self._by_slot, next(free, None))

    def watch(self, assignment: Assignment) -> None:
        assert assignment.slot.number is not None
        self._by_slot[assignment.slot.number] = assignment

    def assignments(self) -> list[Assignment]:
        return list(self._by_slot.copy().values())

    def release(self, assignment: Assignment) -> None:
        """The pool is done with it. A run that was stopped or died is watched until it is gone."""
        if assignment.cause:
            self._cut(assignment)
        if not (assignment.cause and self._has_processes):
            self._finish(assignment)

    def _finish(self, assignment: Assignment) -> None:
        assert assignment.slot.number is not None
        if self._by_slot.pop(assignment.slot.number, None) is None:
            return
        if assignment.cause and not assignment.is_recorded:
            self._record(assignment.delivery, _endings(assignment))
        if assignment.holding.amounts:
            self._on_freed()

    def stop(self, assignment: Assignment, cause: Cause) -> None:
        """Any thread may call this. Only the first call counts."""
        if assignment.cause:
            return
        assignment.kill_at = time.monotonic() + self._grace
        assignment.cause = cause
        self._cut(assignment)
        if cause is Cause.SHUTDOWN:
            assignment.slot.note_shutdown()
        job_id = assignment.delivery.ids[assignment.slot.last_job]
        if cause in (Cause.TERMINATED, Cause.LEASE_LOST):
            logger.warning("Job %r is no longer this worker's; stopping it", job_id)
        elif cause is Cause.SLOW_HOOK:
            logger.error("A function after the commit of %r overran the time limit", job_id)
        # The pool process writes its pid and then reads the stop flag. Here we write the flag and
        # then read the pid. So either the process sees the flag, or we see its pid and signal it,
        # and a process that was signalled sees the flag before it can take another job.
        assignment.slot.order_stop()
        if not self._has_processes:  # the run may never end, so do not wait for that
            assignment.is_recorded = True
            self._record(assignment.delivery, _endings(assignment))
        assignment.send_signal(assignment.stop_signal)

    def _cut(self, assignment: Assignment) -> None:
        if assignment.split_pack and assignment.cut_at is None:
            assignment.slot.order_cut()
            assignment.cut_at = assignment.slot.last_job
            assignment.split_pack(assignment.cut_at)

    def look_at_all(self) -> float:
        """Cut packs, enforce time limits, and kill runs that outlast their grace."""
        pauses = [_TICK]
        for assignment in self.assignments():
            try:
                pauses.append(self._look_at(assignment))
            except Exception:
                logger.exception("Could not see to job %r", assignment.delivery.ids[0])
        return max(min(pauses), 0.005)

    def release_stopped(self) -> None:
        """Call this as the worker exits, when its pool is gone."""
        deadline = time.monotonic() + _EXIT_SECONDS
        for assignment in (each for each in self.assignments() if each.cause):
            while self._has_processes and not _kill(assignment) and time.monotonic() < deadline:
                time.sleep(_TICK / 2)
            self._finish(assignment)

    def _look_at(self, assignment: Assignment) -> float:
        """Check one assignment, and return the seconds until it needs checking again."""
        if self.is_stopping_all:
            self.stop(assignment, Cause.SHUTDOWN)
        if assignment.split_pack and assignment.cut_at is None and not assignment.cause:
            if (left := OVERRUN_SECONDS - assignment.slot.seconds_used) > 0:
                return left
            self._cut(assignment)
        if not assignment.cause:
            return self._enforce_limits(assignment)
        if not self._has_processes:
            return _TICK
        is_over = _is_gone(assignment.slot.pid) or time.monotonic() >= assignment.kill_at
        if is_over and _kill(assignment):
            self._finish(assignment)
        return _TICK / 2

    def _enforce_limits(self, assignment: Assignment) -> float:
        job, used = assignment.slot.last_job, assignment.slot.seconds_used
        hard = assignment.time_limit or float("inf")
        soft = (assignment.warned_job != job and assignment.soft_time_limit) or float("inf")
        if used >= soft:
            assignment.warned_job = job
            assignment.raise_soft_limit()
        elif used >= hard:
            is_hook = assignment.slot.running_job is None
            self.stop(assignment, Cause.SLOW_HOOK if is_hook else Cause.TIME_LIMIT)
        return min(soft, hard) - used


def _endings(assignment: Assignment) -> list[Ending]:
    """Return the endings for a run that was stopped or died.

    The settle skips the jobs that have ended, or that another worker has.
    """
    delivery, cause = assignment.delivery, assignment.cause
    if assignment.cut_at is not None:
        delivery = delivery._replace(ids=[delivery.ids[assignment.cut_at]], is_pack=False)
    if cause is Cause.SHUTDOWN:
        return delivery.all_ending(Outcome.INTERRUPTED, "its worker was shut down")
    if cause is Cause.DIED:
        return delivery.all_ending(Outcome.LOST, f"its process died ({assignment.detail})")
    if delivery.is_pack and cause is Cause.TIME_LIMIT:
        return delivery.all_ending(Outcome.LOST, BATCH_OVERRAN)
    if delivery.is_pack:
        return delivery.all_ending(Outcome.INTERRUPTED, "its batch was stopped")
    if cause is Cause.TIME_LIMIT:
        error = TimeLimitExceeded(assignment.time_limit)
        result = encode_error(states.FAILURE, error)
        return delivery.all_ending(Outcome.FAILED, f"TimeLimitExceeded: {error}", result)
    return delivery.all_ending(Outcome.CANCELLED, "revoked") if cause is Cause.TERMINATED else []


def _kill(assignment: Assignment) -> bool:
    """Kill the run's process and its programs. Return whether all had already gone."""
    if not (was_gone := _is_gone(pid := assignment.slot.pid)):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return programs.kill(programs.mark_of(assignment.delivery.token)) and was_gone


def _is_gone(pid: int) -> bool:
    try:
        return not pid or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
