"""Waiting for jobs to end. One statement looks for all the waiting requests together."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from taskqueues.errors import DatabaseUnavailable
from taskqueues.gateway.context import Context
from taskqueues.store.queries import remote

_PAUSE = 0.02
# It rests at least this many times as long as its last look took.
_REST = 9


class EndWatcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[asyncio.Event, Collection[str]] = {}
        self._looking: asyncio.Task[None] | None = None

    async def until_one_ends(self, ids: Collection[str], seconds: float) -> None:
        self._waiting[has_ended := asyncio.Event()] = ids
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(has_ended.wait(), seconds)
        finally:
            del self._waiting[has_ended]

    def end_all(self) -> None:
        for has_ended in self._waiting:
            has_ended.set()

    async def _look(self) -> None:
        while self._waiting:
            began, wanted = time.monotonic(), set[str]().union(*self._waiting.values())
            with suppress(DatabaseUnavailable):
                ended = await self._context.run(remote.ended, self._context.db, wanted)
                for has_ended, ids in self._waiting.items():
                    if not ended.isdisjoint(ids):
                        has_ended.set()
            await asyncio.sleep(min(max(_PAUSE, (time.monotonic() - began) * _REST), 1))
