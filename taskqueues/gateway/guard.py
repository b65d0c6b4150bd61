"""Middleware that authenticates each request and enforces size limits before any route runs."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.gateway.bodies import BODY_SECONDS, MAX_BODY_BYTES, MAX_DEPTH, check_size
from taskqueues.gateway.context import Context
from taskqueues.gateway.refusals import UNAVAILABLE, Refusal, refusal_response
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import depth_of
from taskqueues.model.remote import from_strict
from taskqueues.store import tokens

HEALTH_PATH = "/healthz"
TOO_LARGE = (
    f"the body is over the limit of {MAX_BODY_BYTES:,} bytes; "
    "store a large argument or result elsewhere, such as in object storage, and pass its address"
)
UNKNOWN_TOKEN = (
    "the token is missing, unknown, revoked or expired; send Authorization: Bearer TOKEN"
)

# How long a token's lookup is cached. A revoked token keeps working for up to this long.
_CACHE_SECONDS = 2
# The memory that one token's bodies and answers may take at once. Its renewals have as much again.
_MOST_HELD = 128 * 2**20
# Bodies and answers up to this size are not counted, since the number of requests bounds those.
_SMALL = 16 * 2**10
# What an object, a list or an item takes once it is parsed.
_BYTES_PER_VALUE = 50
_PIECE = 256 * 2**10


class TokenCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._found: dict[str, tuple[Grant, float]] = {}
        self._asking: dict[str, asyncio.Task[Grant | None]] = {}

    async def of(self, scope: Scope) -> Grant:
        scheme, _, token = Headers(scope=scope).get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(401, UNKNOWN_TOKEN)
        digest, now = tokens.digest_of(token.strip()), time.monotonic()
        if (known := self._found.get(digest)) and now < known[1]:
            return known[0]
        # Many workers share one token. Their concurrent requests share one query, or the lookups
        # alone would fill the thread pool.
        if digest not in self._asking:
            self._asking[digest] = asyncio.create_task(self._ask(digest, now))
        if (grant := await asyncio.shield(self._asking[digest])) is None:
            raise Refusal(401, UNKNOWN_TOKEN)
        return grant

    async def _ask(self, digest: str, now: float) -> Grant | None:
        # A token that was valid a moment ago must not queue behind strangers, or it cannot renew.
        context, (before, _) = self._context, self._found.pop(digest, (None, 0))
        run = context.run_renewal if before else context.run
        try:
            if grant := await run(before, tokens.find, context.db, digest):
                self._found[digest] = grant, now + _CACHE_SECONDS
        finally:
            del self._asking[digest]
        return grant


@dataclass
class _Load:
    """What one token's open requests take."""

    requests: int = 0
    bytes: int = 0
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Guard:
    """ASGI middleware. It checks the token before it reads any of the request's body."""

    def __init__(self, app: ASGIApp, token_cache: TokenCache, most_open: int) -> None:
        self._app = app
        self._token_cache = token_cache
        self._most_open = most_open
        self._loads = defaultdict[tuple[str, bool], _Load](_Load)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == HEALTH_PATH:
            return await self._app(scope, receive, send)
        try:
            scope["grant"] = grant = await self._token_cache.of(scope)
            load = self._loads[grant.name, scope["path"] == "/v1/renewals"]
            if load.requests >= self._most_open:
                raise Refusal(429, f"this token already has {self._most_open:,} open requests")
            await _Exchange(load, scope, receive, send).run(self._app)
        except Refusal as refusal:
            await refusal_response(refusal.status, str(refusal))(scope, receive, send)
        except DatabaseUnavailable:
            await refusal_response(503, UNAVAILABLE)(scope, receive, send)
        return None


class _Exchange:
    """One request and its answer, counted in its token's load."""

    def __init__(self, load: _Load, scope: Scope, receive: Receive, send: Send) -> None:
        self._load, self._scope, self._receive, self._send = load, scope, receive, send
        self._held = 0

    async def run(self, app: ASGIApp) -> None:
        self._load.requests += 1
        try:
            self._scope["parsed"] = await self._parse(await self._read())
            answer = list[Message]()

            async def keep(message: Message) -> None:
                answer.append(message)

            await app(self._scope, self._receive, keep)
            self._scope["parsed"] = None
            await self._answer(answer[0], b"".join(each["body"] for each in answer[1:]))
        finally:
            self._load.requests -= 1
            self._hold(0)

    def _hold(self, size: int) -> None:
        """Count this many bytes for the exchange. A token's only large one is never refused."""
        size, others = size if size > _SMALL else 0, self._load.bytes - self._held
        if size > self._held and others and others + size > _MOST_HELD:
            raise Refusal(429, "this token's open requests and answers are too large together")
        self._load.bytes, self._held = others + size, size

    async def _read(self) -> bytes:
        too_large = Refusal(413, TOO_LARGE)
        if int(Headers(scope=self._scope).get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while has_more:
                    message = await self._receive()
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    if message["type"] == "http.disconnect":
                        raise Refusal(400, "the body was cut off")
                    if len(body) > MAX_BODY_BYTES:
                        raise too_large
                    self._hold(len(body))
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
        return bytes(body)

    async def _parse(self, body: bytes) -> object:
        """Parse any body as JSON, whatever its Content-Type. `curl -d` labels it as a form."""
        if len(body) <= _SMALL:
            return _parsed(body)
        self._hold(2 * len(body) + _BYTES_PER_VALUE * sum(map(body.count, (b"{", b"[", b","))))
        # Parsing, and the validation that follows it, block the event loop. So a token's large
        # bodies go one at a time, and the others get as much time after each as it has taken.
        await (lock := self._load.parsing).acquire()
        loop = asyncio.get_running_loop()
        began = loop.time()
        loop.call_soon(lambda: loop.call_later(loop.time() - began, lock.release))
        return _parsed(body)

    async def _answer(self, start: Message, body: bytes) -> None:
        """Send it in pieces, so that it stays counted until the client has read it."""
        self._hold(len(body))
        await self._send(start)
        with suppress(TimeoutError):  # the server then closes the connection
            for at in range(0, len(body) or 1, _PIECE):
                piece = {"body": body[at : at + _PIECE], "more_body": at + _PIECE < len(body)}
                async with asyncio.timeout(BODY_SECONDS):
                    await self._send({"type": "http.response.body", **piece})


class ParsedRoute(APIRoute):
    """Gives FastAPI the body that `Guard` has parsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_parsed(request: Request) -> Response:
            return await handle(_ParsedRequest(request.scope, request.receive))

        return handle_parsed


class _ParsedRequest(Request):
    headers = Headers({"content-type": "application/json"})

    async def body(self) -> bytes:
        return b"" if self.scope["parsed"] is None else b"parsed"

    async def json(self) -> Any:
        return self.scope["parsed"]


def _parsed(body: bytes) -> object:
    may_be_deep = body.count(b"[") + body.count(b"{") > MAX_DEPTH
    if may_be_deep and depth_of(body.decode("latin-1")) > MAX_DEPTH:
        raise Refusal(422, f"the body is nested over {MAX_DEPTH} levels deep")
    try:
        value = json.loads(body or "null", object_hook=from_strict if b'"float"' in body else None)
        check_size(value)
    except (ValueError, TaskQueuesError) as error:
        reason = str(error) if isinstance(error, TaskQueuesError) else "the body is not JSON"
        raise Refusal(422, reason) from None
    return value
