"""Letting objects reset their locks, threads and connections in a forked child process."""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watched: WeakSet[ForkAware] = WeakSet()


def reset_after_fork(owner: ForkAware) -> None:
    """Have `owner.after_fork()` called in each forked child, for as long as `owner` exists."""
    _watched.add(owner)


def _reset_all() -> None:
    for owner in list(_watched):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
