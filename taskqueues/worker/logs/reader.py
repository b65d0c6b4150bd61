"""The main process's end of the pipes that `pipes.py` describes."""

import codecs
import json
import logging
import os
import select
import selectors
import socket
import subprocess
import time
from contextlib import suppress

from taskqueues.worker.logs.pipes import Mailbox, mark_of
from taskqueues.worker.logs.writer import LogWriter

logger = logging.getLogger(__name__)

# At least a pipe's capacity. So each read empties the pipe, and never stops in the middle of a
# copy.
_READ_BYTES = 2**20
_HEADER_BYTES = 4096
# If a pipe is still open this long after its job has ended, the job has left a daemon that holds
# it.
_CLOSING_SECONDS = 0.2
_WORKERS_LOG = 2


class _Pipe:
    def __init__(self, descriptor: int, job_id: str, token: str, writer: LogWriter) -> None:
        self.descriptor = descriptor
        self.ended_at: float | None = None
        self._writer = writer
        self._buffer = writer.begin(job_id, token)
        self._mark = mark_of(token)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self) -> bool:
        """Add the pipe's contents to the job's log. Return False once all writers have gone."""
        data = os.read(self.descriptor, _READ_BYTES)
        parts = data.split(self._mark)
        for index, part in enumerate(parts):
            is_copy = index % 2 == 1
            if is_copy and not part:
                self.end()
            elif part and self.ended_at is None:
                text = part.decode(errors="replace") if is_copy else self._decoder.decode(part)
                self._buffer.write(text)
        _write_to_workers_log(b"".join(parts[::2]))
        return bool(data)

    def end(self) -> None:
        if self.ended_at is None:
            self._buffer.write(self._decoder.decode(b"", final=True))
            self._writer.end(self._buffer)
            self.ended_at = time.monotonic()


class Reader:
    """Reads all jobs' pipes. Create it before the pool, whose processes need its `Mailbox`."""

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._inbox, mailbox = socket.socketpair(type=socket.SOCK_DGRAM)
        Mailbox(mailbox.detach())
        self._pipes: set[_Pipe] = set()
        self._cats: list[subprocess.Popen[bytes]] = []
        self._has_cat = True
        # Use poll and not epoll, whose state in the kernel would be shared with forked pool
        # processes.
        self._selector = selectors.PollSelector()
        self._selector.register(self._inbox, selectors.EVENT_READ)

    @property
    def is_idle(self) -> bool:
        return not self._pipes

    def read_some(self) -> float:
        done, selector = set(), self._selector
        for key, _ in selector.select(_CLOSING_SECONDS):
            if key.data is None:
                self._accept(selector)
            elif not key.data.read():
                done.add(key.data)
        long_ago = time.monotonic() - _CLOSING_SECONDS
        held = [x for x in self._pipes - done if x.ended_at is not None and x.ended_at < long_ago]
        for pipe in (*done, *filter(self._give_to_cat, held)):
            pipe.end()
            selector.unregister(pipe.descriptor)
            os.close(pipe.descriptor)
            self._pipes.remove(pipe)
        self._cats = [cat for cat in self._cats if cat.poll() is None]
        return 0

    def _accept(self, selector: selectors.BaseSelector) -> None:
        header, [descriptor], _, _ = socket.recv_fds(self._inbox, _HEADER_BYTES, 1)
        os.set_inheritable(descriptor, False)
        job_id, token = json.loads(header)
        pipe = _Pipe(descriptor, job_id, token, self._writer)
        self._pipes.add(pipe)
        selector.register(descriptor, selectors.EVENT_READ, pipe)

    def _give_to_cat(self, pipe: _Pipe) -> bool:
        """Have a `cat` process forward a daemon's output, and return whether that worked.

        The daemon may outlive the worker, and would then get SIGPIPE if nothing read its pipe.
        `cat` lives for as long as the daemon does. If it cannot be started, this thread keeps
        reading.
        """
        if self._has_cat:
            try:
                cat = subprocess.Popen(
                    ["cat"], stdin=pipe.descriptor, stdout=_WORKERS_LOG, start_new_session=True
                )
                self._cats.append(cat)
            except OSError as error:
                logger.warning("Jobs' daemons cannot print once this worker has exited: %s", error)
                self._has_cat = False
        return self._has_cat


def _write_to_workers_log(data: bytes) -> None:
    with suppress(OSError):  # the worker's log is closed or full; the job's own is still kept
        while data:
            try:
                data = data[os.write(_WORKERS_LOG, data) :]
            except BlockingIOError:
                select.select([], [_WORKERS_LOG], [])
