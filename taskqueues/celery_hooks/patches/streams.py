"""Making the object that a worker puts in `sys.stdout` and `sys.stderr` work as a file does."""

import io
import sys

from celery.utils.log import LoggingProxy

# Celery's log goes to stderr by default, and so do the prints that it has turned into records.
_STDERR = 2
_AS_THE_REAL_ONE = ("encoding", "errors", "line_buffering", "readable", "seekable", "writable")


def make_like_files() -> None:
    LoggingProxy.fileno = lambda _: _STDERR
    # A new one each time, since a `TextIOWrapper` closes the buffer that it was given.
    LoggingProxy.buffer = property(lambda _: io.FileIO(_STDERR, "w", closefd=False))
    LoggingProxy.reconfigure = lambda _, **options: None
    for name in _AS_THE_REAL_ONE:
        setattr(LoggingProxy, name, getattr(sys.__stderr__, name, None))
