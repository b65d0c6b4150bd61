"""Giving an async function's branches their saved outcomes in the original order.

Saved parts return at once, so without this they would end in the order in which they are reached.
`gather` would then raise another branch's error, and a list that the branches append to would have
another order.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable
from concurrent.futures import Future

from taskqueues import blocking
from taskqueues.running.functions import branches

# The passes of the event loop that it takes for an outcome to reach whoever awaits its branch.
_PASSES = 8
_TICK = 0.01
# How long the others wait for a branch to reach its saved part. After a deploy it may never do so.
_PATIENCE = 5


class SavedOrder:
    def __init__(self, names: Iterable[str]) -> None:
        """`names` are those of the parts that have an outcome, the earliest first."""
        self._left = OrderedDict.fromkeys(names)
        # For each part that waits for its turn: its branch, and the signal that wakes that.
        self._waiting: dict[str, tuple[object, Future[None]]] = {}
        self._moved_at = 0.0
        self._is_releasing = False

    def wait_for_turn(self, name: str) -> None:
        """A part with no saved outcome has its turn after all that have one."""
        if not branches.can_wait():
            self._left.pop(name, None)
        elif signal := self._join(name):
            try:
                blocking.wait(signal)
            finally:
                branches.wake(signal)

    async def await_turn(self, name: str) -> None:
        if signal := self._join(name):
            await asyncio.wrap_future(signal)

    @property
    def next_name(self) -> str | None:
        """The part whose saved outcome is to be given next."""
        return next(iter(self._left), None)

    def _join(self, name: str) -> Future[None] | None:
        if not ((self._left or self._is_releasing) and branches.has_several()):
            self._left.pop(name, None)
            return None
        self._waiting[name] = branches.lineage()[0], (signal := Future[None]())
        if not self._is_releasing:
            self._is_releasing, self._moved_at = True, time.monotonic()
            self._leaves = branches.leaves()
            self._release_after(_PASSES)
        return signal

    def _release_after(self, passes: int) -> None:
        loop = asyncio.get_running_loop()
        if passes:
            loop.call_soon(self._release_after, passes - 1)
        elif not self._waiting:
            self._is_releasing = False
        elif names := self._next():
            for name in names:
                self._left.pop(name, None)
                branches.wake(self._waiting.pop(name)[1])
            self._moved_at = time.monotonic()
            self._release_after(_PASSES)
        else:
            loop.call_later(_TICK, self._release_after, 0)

    def _next(self) -> Collection[str]:
        if (first := next(iter(self._left), "")) in self._waiting:
            return [first]
        blocked = {branch for branch, _ in self._waiting.values()}
        is_late = time.monotonic() - self._moved_at > _PATIENCE
        if self._left and not (is_late or blocked.issuperset(self._leaves())):
            return ()
        while self._left and (first := next(iter(self._left))) not in self._waiting:
            del self._left[first]
        return [first] if self._left else list(self._waiting)
