"""A *slot*: where a pool process shows the worker's main process which jobs it has.

A pool process takes jobs by itself, so only it knows what it is running. It writes that into its
slot, and the main process reads it to renew leases, enforce time limits and answer `inspect`.
Neither waits for the other, so this works while a task holds the GIL, and after its process died.

The slot also decides who deals with the other jobs of a set when one job runs long. The pool
process begins each job under the slot's lock, and the main process *cuts* the set under that lock.
So either the next job begins, or the main process has taken it over, but never both.
"""

import io
import mmap
import os
import pickle
import tempfile
import time
from _thread import RLock
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

from billiard import reduction

from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Result

# Each field is one aligned word, so a reader without the lock never sees half of a change.
_FIELDS = 10
# Written by the pool process. `_BEGAN_AT` is when the set's latest job began, and is 0 unless the
# set can be cut. `_INDEX` is that job's position among the claims, from 1.
_PID, _BEGAN_AT, _INDEX, _IN_JOB, _STOPWATCH, _JOURNAL_END = range(6)
# Written by the main process.
_CUT, _STOP, _SHUTTING_DOWN, _CANCELLED = range(6, _FIELDS)

_SLOTS, _SLOT_BYTES = 2**12, _FIELDS * 8
# The file is sparse, so only what has been written takes up memory.
_JOURNAL_BYTES = 8 * 2**20
_SLOW_CALL_SECONDS = 1
_NO_PAYLOAD = {"envelope": '{"headers":{},"properties":{}}', "body": "[[],{},{}]"}


class Uncommitted(NamedTuple):
    """A job whose task has returned, and which waits for the rest of its set to commit."""

    ending: Ending
    events: list[Decoded]

    def flattened(self) -> tuple[Any, ...]:
        """Return it as plain tuples, which pickle five times as fast as our classes."""
        job_id, outcome, error, result, *rest = self.ending
        return job_id, str(outcome), error, result and tuple(result), rest, self.events

    @classmethod
    def from_flat(cls, flat: tuple[Any, ...]) -> "Uncommitted":
        job_id, outcome, error, result, rest, events = flat
        return cls(
            Ending(job_id, Outcome(outcome), error, result and Result(*result), *rest), events
        )


class Progress(NamedTuple):
    """What a slot says about the jobs that its pool process has."""

    # The set that it has claimed last, if any.
    delivery: Delivery | None = None
    claims: Sequence[Claim] = ()
    # How many of those jobs have begun. A batch counts as one.
    begun: int = 0
    uncommitted: Sequence[Uncommitted] = ()
    # The jobs that it has taken from Redis for later sets. It may have claimed the first of them.
    upcoming: Delivery | None = None


class SlotBusy(Exception):
    """The pool process has held the slot's lock for a while, so it is probably frozen."""


class Slot:
    """The slot of a run in the main process itself, as in the threads pool."""

    # Set once the run has begun a coroutine. It cancels that, and the run then raises the given
    # error. Any thread may call it.
    interrupt: Callable[[BaseException], object] | None = None
    # In the asyncio pool: returns the seconds that do not count towards the job's time limits.
    excused_seconds: Callable[[], float] | None = None
    # In a prefork process: SIGTERM has reached it from outside, and so perhaps the job's programs.
    was_signalled = False
    _last_call_seconds = 0.0

    def __init__(self) -> None:
        self._words: Any = [0.0] * _FIELDS
        # gevent does not patch this lock, so it works between a greenlet and a real thread.
        self._lock: AbstractContextManager[object] = RLock()
        self._journal: list[object] = []

    # What the pool process does

    def enter(self) -> bool:
        """Record that this process has the slot. Return False if it has been ordered to stop."""
        with self._lock:
            if not self._words[_STOP]:
                self._words[_PID] = os.getpid()
            return not self._words[_STOP]

    def leave(self) -> bool:
        """Return False if it has been ordered to stop, and so must not take other work."""
        with self._lock:
            if not self._words[_STOP]:
                self._words[_PID] = 0
            return not self._words[_STOP]

    def expect(self, upcoming: Delivery) -> None:
        """Record the tickets that have just been taken from Redis."""
        with self._lock:
            self._words[_JOURNAL_END] = self._write(upcoming, self._words[_JOURNAL_END])

    def hold(self, delivery: Delivery, claims: Sequence[Claim], held: Delivery | None) -> None:
        """Record a set that has been claimed, and any tickets after it. Forget the last set."""
        with self._lock:
            # Only hooks and `inspect` need the payloads, so do without those that are huge.
            if sum([claim.bytes for claim in claims]) > _JOURNAL_BYTES / 2:
                claims = [claim._replace(**_NO_PAYLOAD) for claim in claims]  # type: ignore[arg-type]
            # Empty the journal first, so that it is still readable if this process dies here.
            self._words[_JOURNAL_END] = self._words[_INDEX] = 0
            self._words[_JOURNAL_END] = self._write(Progress(delivery, claims, upcoming=held), 0)

    def begin(self, index: int, previous: Uncommitted | None = None) -> bool:
        """Begin the job at this index, and leave `previous` where the main process can settle it.

        Return False if the job must not begin: the set has been cut, or `previous` does not fit.
        """
        words = self._words
        with self._lock:
            if words[_CUT] or words[_STOP]:
                return False
            if previous:
                end = self._write(previous.flattened(), words[_JOURNAL_END])
                if end == words[_JOURNAL_END]:
                    return False
                words[_JOURNAL_END] = end
            words[_BEGAN_AT] = words[_STOPWATCH] = time.monotonic()
            words[_INDEX], words[_IN_JOB] = index + 1, 1
            return True

    def close_set(self) -> bool:
        """Begin no more jobs of this set. Return False if the main process has cut it already."""
        with self._lock:
            self._words[_BEGAN_AT] = 0
            return not self._words[_CUT]

    def start_stopwatch(self, *, in_job: bool = False) -> None:
        """Restart the time limits, for an `after_commit` function or another call of a batch."""
        self._words[_STOPWATCH], self._words[_IN_JOB] = time.monotonic(), float(in_job)

    def reset_stopwatch(self) -> None:
        self._words[_IN_JOB] = self._words[_STOPWATCH] = 0

    def stopwatch_paused(self) -> AbstractContextManager[None]:
        """Leave the block out of the job's time limits."""
        return self._standing_still(in_outage=True)

    def calling_servers(self) -> AbstractContextManager[None]:
        """Count the block towards the job's time limits, unless it runs into an outage.

        That is known only afterwards, so the stopwatch stands still meanwhile. It was an outage if
        the block raises `DatabaseUnavailable`, or takes far longer than the last one did, as when
        PostgreSQL has frozen.
        """
        return self._standing_still(in_outage=False)

    @contextmanager
    def _standing_still(self, *, in_outage: bool) -> Iterator[None]:
        # While the stopwatch runs, the field holds its start time, moved later by any outages.
        # While it stands still, the field holds the seconds used so far, negated.
        if (origin := self._words[_STOPWATCH]) <= 0:
            yield
            return
        began = time.monotonic()
        self._words[_STOPWATCH] = origin - began
        try:
            yield
        except DatabaseUnavailable:
            in_outage = True
            raise
        finally:
            took, usual = time.monotonic() - began, self._last_call_seconds
            if not in_outage:
                self._last_call_seconds = took
            if self._words[_STOPWATCH] == origin - began:  # else the job has ended, in a thread
                is_excused = in_outage or took > max(_SLOW_CALL_SECONDS, 10 * usual)
                self._words[_STOPWATCH] = origin + took if is_excused else origin

    # What the main process does

    def progress(self) -> Progress:
        with self._watching():
            return self._progress()

    def _progress(self) -> Progress:
        records, begun = self._read(self._words[_JOURNAL_END]), int(self._words[_INDEX])
        found = next((each for each in records if isinstance(each, Progress)), Progress())
        return found._replace(
            begun=begun,
            uncommitted=[Uncommitted.from_flat(each) for each in records if type(each) is tuple],
            upcoming=next((each for each in records if isinstance(each, Delivery)), found.upcoming),
        )

    def cut(self, older_than: float) -> Progress | None:
        """Take over the rest of the set, if its latest job began at least so many seconds ago."""
        with self._watching():
            if self._words[_BEGAN_AT] and self.age >= older_than:
                self._words[_CUT] = 1
            return self._progress() if self.is_cut else None

    def order_stop(self) -> None:
        with self._watching():
            self._words[_STOP] = 1

    def note_shutdown(self) -> None:
        self._words[_SHUTTING_DOWN] = 1

    def note_cancelled(self) -> None:
        """The job at which the set was cut is no longer this worker's."""
        self._words[_CANCELLED] = 1

    # What either reads

    @property
    def stopping(self) -> Literal["cancelled", "shutdown"] | None:
        if self._words[_CANCELLED]:
            return "cancelled"
        return "shutdown" if self._words[_SHUTTING_DOWN] else None

    @property
    def pid(self) -> int:
        return int(self._words[_PID])

    @property
    def is_in_job(self) -> bool:
        """True while a task runs. It is false during a claim or a settle."""
        return bool(self._words[_IN_JOB])

    @property
    def age(self) -> float:
        """The seconds since the latest job began, or 0 if there is no set to cut."""
        began_at: float = self._words[_BEGAN_AT]
        return began_at and time.monotonic() - began_at

    @property
    def seconds_used(self) -> float:
        reading: float = self._words[_STOPWATCH]
        used = time.monotonic() - reading if reading > 0 else -reading
        return used - self.excused_seconds() if self.excused_seconds else used

    @property
    def is_stopped(self) -> bool:
        return bool(self._words[_STOP])

    @property
    def is_cut(self) -> bool:
        return bool(self._words[_CUT])

    def _watching(self) -> AbstractContextManager[object]:
        """Return the lock, as the main process takes it."""
        return self._lock

    def _write(self, record: object, at: float) -> float:
        """Write to the journal at this position, and return its new end."""
        self._journal[int(at) :] = [record]
        return at + 1

    def _read(self, end: float) -> list[object]:
        return self._journal[: int(end)]


class Board:
    """The file in memory that has the slots of a prefork pool.

    It has no name, so nothing can delete it and nothing is left behind. A forked process inherits
    it, and a spawned one unpickles it.
    """

    current: "Board | None" = None

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.words = memoryview(mmap.mmap(descriptor, _SLOTS * _SLOT_BYTES)).cast("d")
        # A file lock excludes only other processes, so the main process's threads share this too.
        self.thread_lock = RLock()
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
        os.ftruncate(descriptor, _SLOTS * _SLOT_BYTES)
        return cls(descriptor)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (reduction.DupFd(self.descriptor),)


class SharedSlot(Slot):
    """The slot of a prefork process. The kernel releases its lock if that process dies."""

    def __init__(self, number: int) -> None:
        self.number, self._board = number, Board.shared()
        self._words = self._board.words[number * _FIELDS : (number + 1) * _FIELDS]
        self._lock = self._file_lock = _FileLock(self._board.descriptor, number)
        self._journal_start = _SLOTS * _SLOT_BYTES + number * _JOURNAL_BYTES

    @classmethod
    def empty(cls, in_use: Sequence[Slot]) -> "SharedSlot":
        taken = {slot.number for slot in in_use if isinstance(slot, SharedSlot)}
        slot = cls(next(number for number in range(_SLOTS) if number not in taken))
        for field in range(_FIELDS):
            slot._words[field] = 0
        return slot

    def __reduce__(self) -> tuple[object, ...]:
        return SharedSlot, (self.number,)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with self._board.thread_lock, self._file_lock.unless_busy():
            yield

    def _write(self, record: object, at: float) -> float:
        pickled = pickle.dumps(record)
        # Leave room for the next set's `Delivery`.
        if type(record) is tuple and at + len(pickled) > _JOURNAL_BYTES * 3 / 4:
            return at
        return at + os.pwrite(self._board.descriptor, pickled, self._journal_start + int(at))

    def _read(self, end: float) -> list[object]:
        pickles = io.BytesIO(os.pread(self._board.descriptor, int(end), self._journal_start))
        records = []
        while pickles.tell() < end:
            records.append(pickle.load(pickles))
        return records


class _FileLock:
    """A lock on one byte of a file. Taking it is also a memory barrier."""

    def __init__(self, descriptor: int, position: int) -> None:
        import fcntl  # Windows lacks it, and has no prefork pool

        self._fcntl, self._descriptor, self._position = fcntl, descriptor, position

    def __enter__(self) -> None:
        self._fcntl.lockf(self._descriptor, self._fcntl.LOCK_EX, 1, self._position)

    def __exit__(self, *_: object) -> None:
        self._fcntl.lockf(self._descriptor, self._fcntl.LOCK_UN, 1, self._position)

    @contextmanager
    def unless_busy(self) -> Iterator[None]:
        """Take the lock, or raise `SlotBusy`. A frozen pool process must not freeze the caller."""
        at_once = self._fcntl.LOCK_EX | self._fcntl.LOCK_NB
        for _ in range(50):
            try:
                self._fcntl.lockf(self._descriptor, at_once, 1, self._position)
            except (BlockingIOError, PermissionError):
                time.sleep(0.001)
                continue
            try:
                yield
            finally:
                self.__exit__()
            return
        raise SlotBusy


def _received(descriptor: Any) -> Board:
    return Board(descriptor.detach())
