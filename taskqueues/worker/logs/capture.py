"""Copying a job's prints and log records, which still go wherever they went before."""

import logging
import sys
import threading
import time
from _thread import RLock
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from taskqueues.db.context import Scoped
from taskqueues.running.children import is_serving_other_jobs

Write = Callable[[str], None]

# Celery turns each print into a record of this logger. The print itself has been copied already.
_PRINTS = "celery.redirected"


class _Destination:
    """Where one job's copies go.

    A thread that outlives the job still has this, so `write` is cleared when the job ends.
    """

    def __init__(self, write: Write | None, *, is_inherited: bool = False) -> None:
        self.write = write
        # True if the threads that the job starts write here too. That is safe only while no other
        # job runs in the process, since such a thread may go on to serve those.
        self.is_inherited = is_inherited


_NOWHERE = _Destination(None)
_of_context: ContextVar[_Destination | None] = ContextVar("taskqueues_log", default=None)


def _destination() -> _Destination:
    if (destination := _of_context.get()) and destination.write and is_serving_other_jobs():
        return _NOWHERE
    return destination or getattr(threading.current_thread(), "taskqueues_log", _NOWHERE)


def add_to_log(text: str) -> None:
    """Write to the current job's log, if it keeps one, and nowhere else."""
    if write := _destination().write:
        write(text)


def _copying_write(onward: Callable[[Any], object]) -> Callable[[Any], int]:
    """Return a replacement for a stream's `write`."""

    def write(text: Any) -> int:
        onward(text)
        # Log records are copied by `_CopyingHandler`, unless Python has no handler for them.
        caller = sys._getframe(1)
        is_record = caller.f_globals is vars(logging)
        if not is_record or caller.f_locals.get("self") is logging.lastResort:
            # Celery's stand-in for the stream accepts bytes too.
            add_to_log(text.decode(errors="replace") if isinstance(text, bytes) else str(text))
        return len(text)

    return write


def _inheriting_start(start: Callable[[Any], None]) -> Callable[[Any], None]:
    def start_thread(thread: Any) -> None:
        if (destination := _destination()).is_inherited:
            thread.taskqueues_log = destination
        start(thread)

    return start_thread


def _following_submit(submit: Callable[..., object]) -> Callable[..., object]:
    """An executor's threads serve many jobs, so each call writes to its submitter's log."""

    def submit_call(executor: object, function: Any, /, *args: Any, **kwargs: Any) -> object:
        destination = _destination()

        def call() -> object:
            with Scoped(_of_context, destination):
                return function(*args, **kwargs)

        with Scoped(_of_context, _NOWHERE):
            return submit(executor, call)

    return submit_call


class _CopyingHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.formatter = logging.Formatter(
            "%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%SZ"
        )
        self.formatter.converter = time.gmtime

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != _PRINTS and _destination().write:
            try:
                line = self.format(record)
            except (TypeError, ValueError, LookupError):  # the other handlers report the mistake
                line = str(record.msg)
            add_to_log(line + "\n")


class _Hooks:
    """The patches and the logging handler. They are installed only while a job with a log runs."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._users = 0
        self._handler = _CopyingHandler()
        self._undo = ExitStack()
        # The ids of the streams and loggers that have been seen to.
        self._done: set[int] = set()

    def install(self, onward: Callable[[Any], Any]) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._patch(threading.Thread, "start", _inheriting_start(threading.Thread.start))
                submit = _following_submit(ThreadPoolExecutor.submit)
                self._patch(ThreadPoolExecutor, "submit", submit)
            # Patch the streams themselves, since a library such as loguru keeps the one that it
            # found when it was imported.
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                if stream and self._is_new(stream):
                    with suppress(TypeError):  # it has no attributes of its own
                        self._patch(stream, "write", _copying_write(onward(stream).write))
            # Add the handler only where propagation stops, so that each record is copied once. Skip
            # a logger without handlers: Python prints its records as a last resort, and would stop
            # doing so if it had ours.
            for logger in (logging.root, *logging.root.manager.loggerDict.copy().values()):
                if not (isinstance(logger, logging.Logger) and logger.handlers):
                    continue
                if not (logger.propagate and logger.parent) and self._is_new(logger):
                    logger.addHandler(self._handler)
                    self._undo.callback(logger.removeHandler, self._handler)

    def remove(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
                self._done.clear()

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._done
        self._done.add(id(thing))
        return is_new

    def _patch(self, owner: object, name: str, replacement: object) -> None:
        own = vars(owner).get(name)
        setattr(owner, name, replacement)

        def undo() -> None:
            if vars(owner).get(name) is not replacement:  # another library has wrapped ours
                return
            if own:
                setattr(owner, name, own)
            else:
                delattr(owner, name)

        self._undo.callback(undo)


_hooks = _Hooks()


@contextmanager
def copying(
    write: Write, *, has_own_process: bool, onward: Callable[[Any], Any] = lambda stream: stream
) -> Iterator[None]:
    """In this block, call `write` with a copy of all that the current context prints or logs.

    `onward` maps `sys.stdout` or `sys.stderr` to the stream to which the print itself is to go.
    """
    destination = _Destination(write, is_inherited=has_own_process)
    _hooks.install(onward)
    try:
        with Scoped(_of_context, destination):
            yield
    finally:
        destination.write = None
        _hooks.remove()
