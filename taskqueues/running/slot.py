"""Memory that a worker's main process shares with its pool, with a slot for each delivery.

In its slot, a pool process says which job it is running and for how long that has run. The main
process reads this to enforce time limits and leases, and writes there when a run must stop. Neither
ever waits for the other, so this works while a task holds the GIL.

A pack also has a tray. There the pool process leaves what has become of each job, so that the main
process can settle those if a later job runs on or dies.

The memory has no name on disk, so nothing can delete it and nothing is left behind.
"""

import io
import mmap
import os
import pickle
import struct
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from billiard.reduction import DupFd

SLOTS = 2**16
TRAYS, _TRAY_BYTES = 256, 2**18

# Each field is one aligned word that one process writes, so a reader never sees half of a change.
_WORD = struct.Struct("d")
_PID, _JOB, _IN_JOB, _STOPWATCH, _STOP, _SHUTTING_DOWN, _CANCELLED, _CUT, _IN_TRAY = range(
    _FIELDS := 9
)
_SLOT_BYTES = _FIELDS * _WORD.size
# Only the pages that are written to take up memory.
_BOARD_BYTES = SLOTS * _SLOT_BYTES + TRAYS * _TRAY_BYTES


class Board:
    """A worker has one. A forked process inherits it, and a spawned one unpickles it."""

    current: "Board | None" = None

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.memory = mmap.mmap(descriptor, _BOARD_BYTES)
        self._last_number = 0
        Board.current = self

    @classmethod
    def shared(cls) -> "Board":
        if cls.current:
            return cls.current
        if hasattr(os, "memfd_create"):  # it also works where no folder can be written to
            descriptor = os.memfd_create("taskqueues")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _BOARD_BYTES)
        return cls(descriptor)

    def new_slot(self, in_use: Container[int], tray: int | None) -> "SharedSlot":
        """Slots are taken in turn, so one that has just been freed is not used again soon."""
        number = (self._last_number + 1) % SLOTS
        while number in in_use:
            number = (number + 1) % SLOTS
        self._last_number, start = number, number * _SLOT_BYTES
        self.memory[start : start + _SLOT_BYTES] = bytes(_SLOT_BYTES)
        return SharedSlot(number, tray)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (DupFd(self._descriptor),)


class SharedSlot:
    """One delivery's part of the board.

    A slot without a number uses private memory, for a run that no supervisor watches.
    """

    def __init__(self, number: int | None = None, tray: int | None = None) -> None:
        self.number, self.tray = number, tray
        self._tray_start = SLOTS * _SLOT_BYTES + (tray or 0) * _TRAY_BYTES
        self._memory = bytearray(_SLOT_BYTES) if number is None else Board.shared().memory
        self._start = (number or 0) * _SLOT_BYTES

    def __reduce__(self) -> tuple[object, ...]:
        return SharedSlot, (self.number, self.tray)

    # What the pool process writes

    def set_pid(self, pid: int) -> None:
        """Record which process has the delivery. Pass 0 once it is done with it."""
        self._write(_PID, pid)

    def start_stopwatch(self, job: int | None = None) -> None:
        """Start timing the job at this index, or with None an `after_commit` function."""
        self._write(_STOPWATCH, time.monotonic())
        if job is not None:
            self._write(_JOB, job)
            self._write(_IN_JOB, True)

    def reset_stopwatch(self) -> None:
        self._write(_IN_JOB, False)
        self._write(_STOPWATCH, 0)

    @contextmanager
    def stopwatch_paused(self) -> Iterator[None]:
        # While the stopwatch runs, the field holds its start time, moved later by any pauses. While
        # it is paused, the field holds the seconds used so far, negated.
        if (origin := self._read(_STOPWATCH)) <= 0:
            yield
            return
        used = time.monotonic() - origin
        self._write(_STOPWATCH, -used)
        try:
            yield
        finally:
            if self._read(_STOPWATCH) == -used:  # else the job has ended, in another thread
                self._write(_STOPWATCH, time.monotonic() - used)

    def put_in_tray(self, value: object) -> bool:
        """Return False if it does not fit."""
        pickled, used = pickle.dumps(value), int(self._read(_IN_TRAY))
        if self.tray is None or used + len(pickled) > _TRAY_BYTES:
            return False
        self._memory[self._tray_start + used : self._tray_start + used + len(pickled)] = pickled
        self._write(_IN_TRAY, used + len(pickled))
        return True

    # What the main process writes

    def order_cut(self) -> None:
        """The pack is to begin no further job."""
        self._write(_CUT, True)

    def order_stop(self) -> None:
        self._write(_STOP, True)

    def note_shutdown(self) -> None:
        self._write(_SHUTTING_DOWN, True)

    def note_cancelled(self, job: int) -> None:
        """The job at this index is no longer this worker's."""
        self._write(_CANCELLED, job + 1)

    # What either reads

    @property
    def stopping(self) -> Literal["cancelled", "shutdown"] | None:
        if self._read(_CANCELLED) == self.last_job + 1:
            return "cancelled"
        return "shutdown" if self._read(_SHUTTING_DOWN) else None

    @property
    def pid(self) -> int:
        return int(self._read(_PID))

    @property
    def last_job(self) -> int:
        return int(self._read(_JOB))

    @property
    def running_job(self) -> int | None:
        """The index of the job whose task is running. It is None during a claim or a settle."""
        return self.last_job if self._read(_IN_JOB) else None

    @property
    def seconds_used(self) -> float:
        reading = self._read(_STOPWATCH)
        return time.monotonic() - reading if reading > 0 else -reading

    @property
    def is_stopped(self) -> bool:
        return bool(self._read(_STOP))

    @property
    def is_cut(self) -> bool:
        return bool(self._read(_CUT))

    def in_tray(self) -> Iterator[Any]:
        used = int(self._read(_IN_TRAY))
        pickles = io.BytesIO(self._memory[self._tray_start : self._tray_start + used])
        while pickles.tell() < used:
            yield pickle.load(pickles)

    def _read(self, field: int) -> float:
        value: float = _WORD.unpack_from(self._memory, self._start + field * _WORD.size)[0]
        return value

    def _write(self, field: int, value: float) -> None:
        # Not `pack_into`, which first fills its target with zeros.
        start = self._start + field * _WORD.size
        self._memory[start : start + _WORD.size] = _WORD.pack(value)


def _received(descriptor: Any) -> Board:
    return Board(descriptor.detach())
