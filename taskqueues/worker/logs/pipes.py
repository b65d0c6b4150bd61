"""Sending a job's output from a prefork pool process to the main process, through a pipe.

For each attempt, the pool process makes a pipe and sends its reading end to the main process. It
points its own descriptors 1 and 2 at the writing end, and the job's subprocesses inherit those.
What is in the pipe can still be read if the pool process dies.

Copies of Python's prints and log records go through the same pipe, which keeps everything in order.
The main process forwards the pipe's output to the worker's own log, but these copies have reached
that log already. So each copy is written between two *marks*, and only the text outside the marks
is forwarded. Two marks with nothing between them end the attempt's log.
"""

import ctypes
import io
import json
import os
import select
import socket
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, Any

from billiard import reduction

from taskqueues.model.attempts import Claim
from taskqueues.worker.logs.capture import copying

_STANDARD = (1, 2)


class Mailbox:
    """The socket over which pool processes send their pipes to the main process.

    A forked process inherits it, and a spawned one unpickles it.
    """

    current: "Mailbox | None" = None

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        Mailbox.current = self

    def send(self, claim: Claim, pipe: int) -> None:
        socket.send_fds(self._socket, [json.dumps([claim.id, claim.token]).encode()], [pipe])

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (reduction.DupFd(self._socket.fileno()),)


def _received(descriptor: Any) -> Mailbox:
    return Mailbox(descriptor.detach())


def mark_of(token: str) -> bytes:
    """Return the delimiter that goes around each copy in an attempt's pipe.

    The byte 0xFF never occurs in UTF-8, and no program will write the random token by chance.
    """
    return b"\xff" + uuid.UUID(token).bytes


class _Writer:
    def __init__(self, pipe: IO[bytes], token: str) -> None:
        self._pipe = pipe
        self._mark = mark_of(token)
        self._pid = os.getpid()

    def write(self, text: str) -> None:
        # A forked child writes no marks. It may outlive the job, and then nothing would strip them.
        mark = self._mark if os.getpid() == self._pid else b""
        # Write in chunks of at most `PIPE_BUF` bytes, which the kernel never interleaves with other
        # processes' output. A character takes up to four bytes.
        most = (select.PIPE_BUF - 2 * len(mark)) // 4
        for at in range(0, len(text), most):
            self._put(mark + text[at : at + most].encode(errors="replace") + mark)

    def end(self) -> None:
        if os.getpid() == self._pid:
            self._put(self._mark * 2)

    def _put(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # the main process has gone, or the job has ended
            while not self._pipe.write(data):  # a program has made the pipe non-blocking
                select.select([], [self._pipe], [])


@contextmanager
def capture(claim: Claim) -> Iterator[None]:
    """Keep the log of a job that has its process to itself."""
    assert Mailbox.current
    originals = _originals()
    with ExitStack() as undo:
        reading, writing = os.pipe()
        pipe = undo.enter_context(os.fdopen(writing, "wb", buffering=0))
        try:
            Mailbox.current.send(claim, reading)
        finally:
            os.close(reading)
        writer = _Writer(pipe, claim.token)
        undo.callback(writer.end)
        _flush()
        for descriptor, original in originals.items():
            undo.callback(os.dup2, original.fileno(), descriptor)
            os.dup2(writing, descriptor)
        undo.callback(_flush)
        with copying(writer.write, has_own_process=True, onward=_bypassing_pipe):
            yield


@cache
def _originals() -> dict[int, IO[str]]:
    """Return streams to where descriptors 1 and 2 pointed before any job redirected them."""
    return {
        each: os.fdopen(os.dup(each), "w", buffering=1, errors="backslashreplace")
        for each in _STANDARD
    }


def _bypassing_pipe(stream: Any) -> Any:
    """Replace a file on descriptor 1 or 2 with one that does not go into the job's pipe."""
    with suppress(OSError, ValueError):  # it has no descriptor, or has been closed
        if isinstance(stream, io.IOBase):
            return _originals().get(stream.fileno(), stream)
    return stream


def _flush() -> None:
    """Empty Python's and C's buffers, or one job's output would turn up in the next one's log."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__, *_originals().values())):
        with suppress(OSError, ValueError):
            stream.flush()
    _c_library().fflush(None)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
