"""Middleware that authenticates each request and enforces size limits before any route runs."""

import asyncio
import time
from collections import Counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskqueues.errors import DatabaseUnavailable
from taskqueues.gateway.bodies import BODY_SECONDS, MAX_BODY_BYTES, MAX_DEPTH
from taskqueues.gateway.context import Context, json_response
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import depth_of
from taskqueues.store import tokens

HEALTH_PATH = "/healthz"
UNAVAILABLE = "the gateway cannot reach its servers now; try again"
UNKNOWN_TOKEN = (
    "the token is missing, unknown, revoked or expired; send Authorization: Bearer TOKEN"
)

# How long a token's lookup is cached. A revoked token keeps working for up to this long.
_CACHE_SECONDS = 2


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class TokenCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._found: dict[str, tuple[Grant, float]] = {}
        self._asking: dict[str, asyncio.Task[Grant | None]] = {}

    async def of(self, headers: Headers) -> Grant:
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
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
        self._found.pop(digest, None)
        try:
            if grant := await self._context.run(tokens.find, self._context.db, digest):
                self._found[digest] = grant, now + _CACHE_SECONDS
        finally:
            del self._asking[digest]
        return grant


class Guard:
    """ASGI middleware. It checks the token before it reads any of the request's body."""

    def __init__(self, app: ASGIApp, token_cache: TokenCache, most_open: int) -> None:
        self._app = app
        self._token_cache = token_cache
        self._most_open = most_open
        self._open = Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == HEALTH_PATH:
            return await self._app(scope, receive, send)
        try:
            await self._admit(scope, receive, send)
        except Refusal as refusal:
            response = json_response({"error": str(refusal)}, refusal.status)
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            await response(scope, receive, send)
        except DatabaseUnavailable:
            await json_response({"error": UNAVAILABLE}, 503)(scope, receive, send)
        return None

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scope["grant"] = grant = await self._token_cache.of(headers)
        if self._open[grant.name] >= self._most_open:
            raise Refusal(429, f"this token already has {self._most_open:,} open requests")
        self._open[grant.name] += 1
        try:
            unread = [{"type": "http.request", "body": await _body(headers, receive)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            # Treat every body as JSON, whatever its Content-Type. `curl -d`, for one, labels it as
            # a form.
            others = [each for each in scope["headers"] if each[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
            await self._app(scope, replay, send)
        finally:
            self._open[grant.name] -= 1


async def _body(headers: Headers, receive: Receive) -> bytes:
    too_large = Refusal(413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body, has_more = bytearray(), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while has_more:
                message = await receive()
                body += message.get("body", b"")
                has_more = message.get("more_body", False)
                if message["type"] == "http.disconnect":
                    raise Refusal(400, "the body was cut off")
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
    may_be_deep = body.count(b"[") + body.count(b"{") > MAX_DEPTH
    if may_be_deep and await asyncio.to_thread(depth_of, body.decode("latin-1")) > MAX_DEPTH:
        raise Refusal(422, f"the body is nested over {MAX_DEPTH} levels deep")
    return bytes(body)
