"""Forking a process that has threads, so that the child inherits no lock that it cannot free."""

import os
import time
from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


# A block that has lasted this long is waiting for the network, and holds no lock meanwhile.
_LONGEST_DELAY = 1

_watched: WeakSet[ForkAware] = WeakSet()
# For each `delaying_forks` block that is under way, until when a fork waits for it.
_delays: dict[object, float] = {}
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
    with _forking:
        _delays[key := object()] = time.monotonic() + _LONGEST_DELAY
    try:
        yield
    finally:
        _delays.pop(key, None)


def _before_fork() -> None:
    _forking.acquire()
    for key, until in _delays.copy().items():
        while key in _delays and time.monotonic() < until:
            time.sleep(0.001)


def _in_child() -> None:
    global _forking
    _forking = RLock()
    _delays.clear()
    for owner in list(_watched):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _forking.release(), after_in_child=_in_child
    )
