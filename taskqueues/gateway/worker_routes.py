"""The routes for remote workers, whose tokens were created with `--work`."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from taskqueues.broker.lists import Popped
from taskqueues.errors import Forbidden
from taskqueues.gateway import attempts, outcomes, signatures
from taskqueues.gateway.attempts import RemoteAttempt
from taskqueues.gateway.bodies import BotName, CallBody, Claims, EndBody, LogText, PartBody, Renewal
from taskqueues.gateway.context import Context, json_response
from taskqueues.gateway.guard import TokenCache
from taskqueues.gateway.remote_bot import ClaimedJob, RemoteBot, id_of
from taskqueues.gateway.waiting import MessageDispatcher, QueueWatcher, WaitingClaim
from taskqueues.model.grants import Grant
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Lane
from taskqueues.store.tokens import digest_of

_BOTS_REMEMBERED = 10_000
_FAST_POLL_SECONDS = 1
# If all waiting bots together would poll PostgreSQL more often than this, each polls less often.
_POLLS_A_SECOND = 100
# Polls of idle bots may use only this many threads at once. Otherwise a large idle fleet would fill
# the thread pool, and delay the requests of bots that have work.
_IDLE_POLL_THREADS = 2


async def _worker(request: Request) -> Grant:
    grant: Grant = request.scope["grant"]
    if not grant.pools:
        raise Forbidden("this route needs a token that was made with --work")
    return grant


Worker = Annotated[Grant, Depends(_worker)]


class _ClaimHandler:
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
        self._bots = OrderedDict[str, RemoteBot]()
        self._idle_polls = asyncio.Semaphore(_IDLE_POLL_THREADS)

    async def claim(self, request: Request, grant: Grant, body: Claims) -> list[Decoded]:
        run, deadline = self._context.run, time.monotonic() + body.wait
        bot = self._bot_for(grant, body)
        while True:
            async with self._idle_polls if bot.is_idle else nullcontext():
                found, lanes = await run(self._claim_available, bot, body.count)
            if found or (left := deadline - time.monotonic()) <= 0:
                return found
            waiter = await self._wait(request, bot, lanes, min(left, self._poll_interval(bot)))
            try:
                if waiter.is_dismissed:
                    return []
                if await self._token_cache.of(request.headers) != grant:
                    return []
                if message := waiter.message:
                    waiter.message = None
                    if found := await run(self._claim_message, bot, message, lanes[message.key]):
                        return found
                elif time.monotonic() >= deadline:
                    return []
            finally:
                if waiter.message:
                    await run(self._dispatcher.give_back, waiter.message)

    def _bot_for(self, grant: Grant, body: Claims) -> RemoteBot:
        key = digest_of(ascii((grant, body.model_dump(exclude={"wait", "count"}))))
        bot = self._bots.pop(key, None) or RemoteBot(self._context, self._dispatcher, grant, body)
        self._bots[key] = bot
        if len(self._bots) > _BOTS_REMEMBERED:
            self._bots.popitem(last=False)
        return bot

    def _claim_available(
        self, bot: RemoteBot, count: int
    ) -> tuple[list[Decoded], Mapping[str, Lane]]:
        claimed, lanes = bot.claim_available(count, self._queue_watcher.detours)
        return self._described(claimed), lanes

    def _claim_message(self, bot: RemoteBot, message: Popped, lane: Lane) -> list[Decoded]:
        return self._described(bot.claim_message(message, lane))

    def _described(self, claimed: list[ClaimedJob]) -> list[Decoded]:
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
                await self._context.run(self._dispatcher.restart_wait)
            await waiter.woken.wait()
        finally:
            self._dispatcher.leave(waiter)
            waiter.is_dismissed |= departure.done()
            departure.cancel()
            timer.cancel()
        return waiter


def routes(
    context: Context,
    token_cache: TokenCache,
    dispatcher: MessageDispatcher,
    queue_watcher: QueueWatcher,
) -> APIRouter:
    router, servers = APIRouter(prefix="/v1", tags=["workers"]), context.servers
    claim_handler = _ClaimHandler(context, token_cache, dispatcher, queue_watcher)

    async def with_attempt(
        grant: Grant, name: str, work: Callable[[RemoteAttempt], object]
    ) -> Response:
        return json_response(
            await context.run(lambda: work(attempts.find(context, grant, name))) or {}
        )

    @router.post("/claims")
    async def claim(request: Request, body: Claims, grant: Worker) -> Response:
        """Report a bot, and take jobs for it. The list is empty if `wait` passes."""
        return json_response({"attempts": await claim_handler.claim(request, grant, body)})

    @router.post("/leave")
    async def leave(body: BotName, grant: Worker) -> Response:
        """Forget a bot at once, rather than when it has been silent for long."""
        dispatcher.dismiss([bot_id := id_of(grant, body.bot)])
        await context.run(context.app.matcher.cleanup_after_bot, bot_id)
        return json_response({})

    @router.post("/attempts/{attempt}/renew")
    async def renew(attempt: str, grant: Worker, body: Renewal | None = None) -> Response:
        """Renew the lease, and store what is given."""
        return await with_attempt(
            grant, attempt, lambda found: attempts.renew(context, found, body or Renewal())
        )

    @router.post("/attempts/{attempt}/end")
    async def end(attempt: str, grant: Worker, body: EndBody) -> Response:
        """Commit the attempt's outcome. It is safe to repeat."""

        def work(found: RemoteAttempt) -> None:
            # The worker is giving the job up. End its open claim requests first, or one of them
            # could receive the same job again.
            if body.outcome in ("handed_back", "interrupted"):
                dispatcher.dismiss([found.record.worker])
            try:
                outcomes.end(context, grant, found, body)
            finally:  # the job's resources are free now, so the bot may be able to take more
                for waiter in dispatcher.waiters_of([found.record.worker]):
                    if waiter.may_gain_capacity:
                        waiter.wake()

        return await with_attempt(grant, attempt, work)

    @router.post("/attempts/{attempt}/log")
    async def add_to_log(attempt: str, grant: Worker, body: LogText) -> Response:
        """Add to the log at a given place. It is safe to repeat, and works after the end too."""

        def work(found: RemoteAttempt) -> None:
            servers.append_logs([LogPiece(found.job_id, found.token, **body.model_dump())])

        return await with_attempt(grant, attempt, work)

    @router.post("/attempts/{attempt}/jobs")
    async def submit(attempt: str, grant: Worker, call: CallBody) -> Response:
        """Send a job or a canvas from a running job, whose tags it gets."""

        def work(found: RemoteAttempt) -> Decoded:
            scope = grant.scope_within(found.claim(context).tags)
            return signatures.submit(context, grant, scope, call)

        return await with_attempt(grant, attempt, work)

    @router.get("/attempts/{attempt}/parts")
    async def parts(attempt: str, grant: Worker) -> Response:
        """Return what the job's function has saved. Each value is JSON in a string."""

        def work(found: RemoteAttempt) -> Decoded:
            saved = map(attempts.shown_to_worker, servers.saved(found.claim(context)))
            return {"parts": [each._asdict() for each in saved]}

        return await with_attempt(grant, attempt, work)

    @router.post("/attempts/{attempt}/parts")
    async def do_part(attempt: str, grant: Worker, body: PartBody) -> Response:
        """Save a step, or begin another part. If a wait has no `ended_at`, end as suspended."""
        return await with_attempt(
            grant, attempt, lambda found: attempts.do_part(context, grant, found, body)._asdict()
        )

    return router
