"""Forking a process that has threads, so that the child inherits no lock that it cannot free."""

import os
import threading
import time
from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


# A block that has lasted this long is waiting for the network, and holds no lock meanwhile.
_LONGEST_DELAY = 1

_watched: WeakSet[ForkAware] = WeakSet()
# For each `delaying_forks` block that is under way: a lock that it holds, and until when a fork
# waits for that.
_delays: dict[RLock, float] = {}
# A fork holds this, so that no new block begins. Real threads take it too under gevent, which
# replaces `threading.RLock` but not this one.
_forking = RLock()


def reset_after_fork(owner: ForkAware) -> None:
    """Have `owner.after_fork()` called in each forked child, for as long as `owner` exists."""
    _watched.add(owner)


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork in another thread wait for this block, which takes a C library's locks.

    Such a lock would stay locked in the child for ever.
    """
    with (held := RLock()):
        with _forking:
            _delays[held] = time.monotonic() + _LONGEST_DELAY
        try:
            yield
        finally:
            _delays.pop(held, None)


def _before_fork() -> None:
    """This never yields under gevent. A greenlet of this thread is outside the C library by now."""
    _forking.acquire()
    for held, until in _delays.copy().items():
        if held.acquire(timeout=max(until - time.monotonic(), 0)):
            held.release()


def _renew_locks_of_cached_properties() -> None:
    """Each of kombu's has one lock for all instances of its class, as Python's own had until 3.12.

    A thread holds that lock for as long as it takes to connect to Redis, for example.
    """
    name = f"lock of process {os.getpid()}"

    def read(descriptor: object) -> object:
        return vars(descriptor).get(name) or vars(descriptor).setdefault(name, threading.RLock())

    def write(descriptor: object, lock: object) -> None:
        vars(descriptor)[name] = lock

    cached_property.lock = property(read, write)  # type: ignore[attr-defined]


def _in_child() -> None:
    global _forking
    _forking = RLock()
    _delays.clear()
    _renew_locks_of_cached_properties()
    for owner in list(_watched):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _forking.release(), after_in_child=_in_child
    )
