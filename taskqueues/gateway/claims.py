"""Answering a remote bot's request for jobs, which may wait until one comes."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext

from fastapi import Request

from taskqueues.broker.lists import Popped
from taskqueues.errors import TaskQueuesError
from taskqueues.gateway import attempts
from taskqueues.gateway.bodies import (
    MAX_WAIT,
    Claims,
)
from taskqueues.gateway.context import Context, log_change
from taskqueues.gateway.guard import TokenCache
from taskqueues.gateway.remote_bot import ClaimedJob, RemoteBot
from taskqueues.gateway.waiting import MessageDispatcher, QueueWatcher, WaitingClaim
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Lane
from taskqueues.store.tokens import digest_of

# About how much memory the bots that are remembered may take. Forgetting one is harmless.
_REMEMBERED_BYTES = 48 * 2**20
_BYTES_PER_BOT = 5000
_IDLE_SECONDS = 2 * MAX_WAIT
_MOST_DESCRIBED = 300_000
_FAST_POLL_SECONDS = 1
# If all waiting bots together would poll PostgreSQL more often than this, each polls less often.
_POLLS_A_SECOND = 100
# Polls of idle bots may use only this many threads at once. Otherwise a large idle fleet would fill
# the thread pool, and delay the requests of bots that have work.
_IDLE_POLL_THREADS = 2


class ClaimHandler:
    """Serves `POST /v1/claims`: looks for jobs, and long-polls until one comes or time is up."""

    def __init__(
        self,
        context: Context,
        token_cache: TokenCache,
        dispatcher: MessageDispatcher,
        queue_watcher: QueueWatcher,
    ) -> None:
        self._context = context
        self._token_cache = token_cache
        self._dispatcher = dispatcher
        self._queue_watcher = queue_watcher
        # The least recently used comes first. Each has its size, and when it was last used.
        self._bots, self._bytes = OrderedDict[str, tuple[RemoteBot, int, float]](), 0
        self._idle_polls = asyncio.Semaphore(_IDLE_POLL_THREADS)

    async def claim(self, request: Request, grant: Grant, body: Claims) -> list[Decoded]:
        run, deadline = self._context.run, time.monotonic() + body.wait
        bot = self._bot_for(grant, body)
        while True:
            async with self._idle_polls if bot.is_idle else nullcontext():
                found, lanes = await run(grant, self._claim_available, grant, bot, body.count)
            if found or not body.count or (left := deadline - time.monotonic()) <= 0:
                return found
            waiter = await self._wait(request, bot, lanes, min(left, self._poll_interval(bot)))
            try:
                if waiter.is_dismissed:
                    return []
                if await self._token_cache.of(request.scope) != grant:
                    return []
                if message := waiter.message:
                    waiter.message = None
                    if found := await run(
                        grant, self._claim_message, grant, bot, message, lanes[message.key]
                    ):
                        return found
                elif time.monotonic() >= deadline:
                    return []
            finally:
                if waiter.message:
                    await run(grant, self._dispatcher.give_back, waiter.message)

    def _bot_for(self, grant: Grant, body: Claims) -> RemoteBot:
        described = ascii((grant, body.model_dump(exclude={"wait", "count"})))
        if len(described) > _MOST_DESCRIBED:
            raise TaskQueuesError(
                f"a bot's tasks, dimensions and devices may take {_MOST_DESCRIBED:,} characters"
            )
        key, size = digest_of(described), _BYTES_PER_BOT + 3 * len(described)
        known = self._bots.pop(key, None)
        bot = known[0] if known else RemoteBot(self._context, self._dispatcher, grant, body)
        self._bots[key] = bot, size, time.monotonic()
        self._bytes += 0 if known else size
        while self._bytes > _REMEMBERED_BYTES or self._oldest_is_idle():
            self._bytes -= self._bots.popitem(last=False)[1][1]
        return bot

    def _oldest_is_idle(self) -> bool:
        return time.monotonic() - next(iter(self._bots.values()))[2] > _IDLE_SECONDS

    def _claim_available(
        self, grant: Grant, bot: RemoteBot, count: int
    ) -> tuple[list[Decoded], Mapping[str, Lane]]:
        claimed, lanes = bot.claim_available(count, self._queue_watcher.detours)
        return self._described(grant, claimed), lanes

    def _claim_message(
        self, grant: Grant, bot: RemoteBot, message: Popped, lane: Lane
    ) -> list[Decoded]:
        return self._described(grant, bot.claim_message(message, lane))

    def _described(self, grant: Grant, claimed: list[ClaimedJob]) -> list[Decoded]:
        if claimed:
            log_change(grant, f"claimed {', '.join(each.claim.id for each in claimed)}")
        return [attempts.describe(self._context, each) for each in claimed]

    def _poll_interval(self, bot: RemoteBot) -> float:
        """Return how long the bot may wait for a message before it polls PostgreSQL again."""
        usual = self._context.settings.bot_poll_seconds
        if bot.may_gain_capacity:
            return min(_FAST_POLL_SECONDS, usual)
        return min(max(len(self._dispatcher) / _POLLS_A_SECOND, usual), 2.5 * usual)

    async def _wait(
        self, request: Request, bot: RemoteBot, lanes: Mapping[str, Lane], seconds: float
    ) -> WaitingClaim:
        waiter = WaitingClaim(bot.id, lanes, bot.knows, bot.may_gain_capacity)
        # The body has been read, so the next ASGI message can only be the client's disconnect.
        departure = asyncio.ensure_future(request.receive())
        departure.add_done_callback(lambda _: waiter.woken.set())
        timer = waiter.loop.call_later(seconds, waiter.woken.set)
        try:
            if self._dispatcher.join(waiter):
                await self._context.run(None, self._dispatcher.restart_wait)
            await waiter.woken.wait()
        finally:
            self._dispatcher.leave(waiter)
            waiter.is_dismissed |= departure.done()
            departure.cancel()
            timer.cancel()
        return waiter
