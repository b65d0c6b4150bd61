"""Holding logs in memory until a thread has stored them, so that no print waits for PostgreSQL."""

import logging
from _thread import RLock
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from taskqueues.db.outage import retry_during_outage
from taskqueues.model.attempts import Claim
from taskqueues.model.logs import HEAD, TAIL, LogPiece
from taskqueues.worker.logs.capture import copying

logger = logging.getLogger(__name__)

# The thread wakes every `_TICK` seconds, and stores the logs of the jobs that have ended. It stores
# those of running jobs once in `_TICKS_PER_ROUND` ticks.
_TICK, _TICKS_PER_ROUND = 0.05, 10
# A call to the servers carries about this many characters at most.
_PER_CALL = 2_000_000
# If this many characters of finished logs are waiting to be stored, further logs are dropped. Each
# log counts as `_OVERHEAD` characters longer than it is, so that empty ones are bounded too.
_MOST_WAITING, _OVERHEAD = 64_000_000, 500


class Buffer:
    """The part of one attempt's log that has not been stored yet. Any thread may use it.

    Of a long log, only the first `HEAD` and the last `TAIL` characters are kept.
    """

    def __init__(self, job_id: str, token: str) -> None:
        self.job_id = job_id
        self._token = token
        # `_thread.RLock` works across OS threads, since gevent does not patch it. It is re-entrant
        # because a signal handler that prints can interrupt a write.
        self._lock = RLock()
        self._head: list[str] = []
        self._tail: list[str] = []
        self._head_size = self._tail_size = self._written = 0

    @property
    def size(self) -> int:
        return self._head_size + self._tail_size

    def write(self, text: str) -> None:
        with self._lock:
            room = max(HEAD - self._written, 0)
            self._written += len(text)
            if head := text[:room]:
                self._head.append(head)
                self._head_size += len(head)
            if tail := text[room:]:
                self._tail.append(tail)
                self._tail_size += len(tail)
            if self._tail_size > 2 * TAIL:
                self._tail, self._tail_size = ["".join(self._tail)[-TAIL:]], TAIL

    def take(self, *, is_last: bool) -> list[LogPiece]:
        with self._lock:
            head, tail, written = "".join(self._head), "".join(self._tail)[-TAIL:], self._written
            self._head, self._tail, self._head_size, self._tail_size = [], [], 0, 0
        pieces = [
            LogPiece(self.job_id, self._token, head, min(written, HEAD) - len(head)),
            LogPiece(self.job_id, self._token, tail, written - len(tail), is_last),
        ]
        return [piece for piece in pieces if piece.text or piece.is_last]


class LogWriter:
    def __init__(self, store: Callable[[Sequence[LogPiece]], None]) -> None:
        self._store = store
        self._lock = RLock()
        self._open: set[Buffer] = set()
        self._ended: list[Buffer] = []
        self._waiting = self._dropped = self._ticks = 0
        self._is_storing = False

    def begin(self, job_id: str, token: str) -> Buffer:
        buffer = Buffer(job_id, token)
        with self._lock:
            self._open.add(buffer)
        return buffer

    def end(self, buffer: Buffer) -> None:
        with self._lock:
            self._open.discard(buffer)
            if self._waiting > _MOST_WAITING:
                self._dropped += 1
            else:
                self._ended.append(buffer)
                self._waiting += buffer.size + _OVERHEAD

    @contextmanager
    def capture(self, claim: Claim) -> Iterator[None]:
        """Keep the log of a job that shares this process with other work, as in a threads pool."""
        buffer = self.begin(claim.id, claim.token)
        try:
            with copying(buffer.write, has_own_process=False):
                yield
        finally:
            self.end(buffer)

    @property
    def is_idle(self) -> bool:
        with self._lock:
            return not (self._ended or self._is_storing or any(x.size for x in self._open))

    def store_due(self) -> float:
        self._ticks += 1
        self.store(open_too=not self._ticks % _TICKS_PER_ROUND)
        return _TICK

    def store(self, *, open_too: bool = False) -> None:
        with self._lock:
            ended, still_open = self._ended, list(self._open) if open_too else []
            dropped, self._is_storing = self._dropped, True
            self._ended, self._waiting, self._dropped = [], 0, 0
        try:
            if dropped:
                logger.warning("PostgreSQL did not keep up, so %d jobs' logs lost lines", dropped)
            pieces = [piece for buffer in ended for piece in buffer.take(is_last=True)]
            pieces += [piece for buffer in still_open for piece in buffer.take(is_last=False)]
            for some in _in_calls(pieces):
                retry_during_outage(partial(self._store, some))
        finally:
            self._is_storing = False


def _in_calls(pieces: list[LogPiece]) -> Iterator[list[LogPiece]]:
    """Split the pieces into batches of about `_PER_CALL` characters."""
    first = size = 0
    for count, piece in enumerate(pieces, 1):
        size += len(piece.text) + _OVERHEAD
        if size >= _PER_CALL or count == len(pieces):
            yield pieces[first:count]
            first, size = count, 0
