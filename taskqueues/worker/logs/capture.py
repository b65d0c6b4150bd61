"""Copying a job's prints and log records, which still go wherever they went before."""

import logging
import sys
import time
from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Write = Callable[[str], None]

# Celery turns each print into a record of this logger. The print itself has been copied already.
_PRINTS = "celery.redirected"


class _Destination:
    """Where one job's copies go.

    A thread that outlives the job still has this in its context, so it is shut when the job ends.
    """

    def __init__(self, write: Write) -> None:
        self.write: Write | None = write

    def shut(self) -> None:
        self.write = None


_of_context: ContextVar[_Destination | None] = ContextVar("taskqueues_log", default=None)


class Tee:
    """Replaces `sys.stdout` or `sys.stderr`, and copies each write to the current job's log."""

    def __init__(self, stream: Any, onward: Any) -> None:
        self.original = stream
        self._onward = onward

    def write(self, text: str) -> int:
        self._onward.write(text)
        # Celery's stand-in for the stream accepts bytes too.
        _hooks.copy(text.decode(errors="replace") if isinstance(text, bytes) else str(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        self._onward.flush()
        self.original.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


class _CopyingHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.formatter = logging.Formatter(
            "%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%SZ"
        )
        self.formatter.converter = time.gmtime

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != _PRINTS and _hooks.destination():
            try:
                line = self.format(record)
            except (TypeError, ValueError, LookupError):  # the other handlers report the mistake
                line = str(record.msg)
            _hooks.copy(line + "\n")


class _Hooks:
    """The tees and the logging handler. They are installed only while a job with a log runs."""

    def __init__(self) -> None:
        self.of_process: _Destination | None = None
        self._lock = RLock()
        self._users = 0
        self._handler = _CopyingHandler()
        self._loggers: set[logging.Logger] = set()

    def destination(self) -> Write | None:
        found = self.of_process or _of_context.get()
        return found.write if found else None

    def copy(self, text: str) -> None:
        if write := self.destination():
            write(text)

    def install(self, onward: Callable[[Any], Any]) -> None:
        with self._lock:
            self._users += 1
            for name in ("stdout", "stderr"):
                if (stream := getattr(sys, name)) and not isinstance(stream, Tee):
                    setattr(sys, name, Tee(stream, onward(stream)))
            # Add the handler only where propagation stops, so that each record is copied once. Skip
            # a logger without handlers: Python prints its records as a last resort, and would stop
            # doing so if it had ours.
            for logger in all_loggers():
                if logger.handlers and not (logger.propagate and logger.parent):
                    self._loggers.add(logger)
                    logger.addHandler(self._handler)

    def remove(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), Tee):
                    setattr(sys, name, stream.original)
            while self._loggers:
                self._loggers.pop().removeHandler(self._handler)


_hooks = _Hooks()


def add_to_log(text: str) -> None:
    """Write to the current job's log, if it keeps one, and nowhere else."""
    _hooks.copy(text)


def all_loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


@contextmanager
def copying(
    write: Write, *, whole_process: bool, onward: Callable[[Any], Any] = lambda stream: stream
) -> Iterator[None]:
    """In this block, call `write` with a copy of all that is printed or logged.

    That covers the current context only, or every thread if `whole_process` is set. `onward` maps
    `sys.stdout` or `sys.stderr` to the stream to which the print itself is to go.
    """
    destination = _Destination(write)
    previous = _of_context.set(destination)
    if whole_process:
        _hooks.of_process = destination
    _hooks.install(onward)
    try:
        yield
    finally:
        destination.shut()
        if whole_process:
            _hooks.of_process = None
        _of_context.reset(previous)
        _hooks.remove()
