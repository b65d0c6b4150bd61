"""The gateway as an ASGI application: its routes, its errors, and its threads."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from taskqueues.app import App
from taskqueues.background import Loop
from taskqueues.errors import (
    TaskQueuesError,
)
from taskqueues.gateway import answers, outcomes, producer_routes, worker_routes
from taskqueues.gateway.claims import ClaimHandler
from taskqueues.gateway.context import Context, json_response
from taskqueues.gateway.guard import HEALTH_PATH, Guard, TokenCache
from taskqueues.gateway.producer_routes import EndWatcher
from taskqueues.gateway.refusals import Refusal, refusal_response, status_and_reason
from taskqueues.gateway.waiting import MessageDispatcher, QueueWatcher
from taskqueues.store import presence
from taskqueues.version import VERSION

_REFUSAL: dict[str, Any] = {"description": "A refusal.", "model": answers.Refused}
_LATER = _REFUSAL | {
    "description": "Try again later.",
    "headers": {"Retry-After": {"description": "In seconds.", "schema": {"type": "integer"}}},
}


class Gateway:
    def __init__(self, app: App) -> None:
        self._context = context = Context(app)
        self._dispatcher, self._end_watcher, token_cache = (
            MessageDispatcher(app),
            EndWatcher(context),
            TokenCache(context),
        )
        outcomes.success_tracer(app)  # build and cache it before any other thread runs
        queue_watcher = QueueWatcher(app, context.db, context.settings, self._dispatcher)
        self._loops = [
            Loop("waiting for messages", self._dispatcher.run_once),
            Loop("looking for busy queues", queue_watcher.run_once),
            Loop("reporting", self._report),
        ]
        self.asgi = api = _Api(
            title="taskqueues gateway",
            version=VERSION,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            responses={"4XX": _REFUSAL, 429: _LATER, 503: _LATER},
            generate_unique_id_function=lambda route: route.name,
        )
        api.add_middleware(
            Guard, token_cache=token_cache, most_open=context.settings.requests_per_token
        )
        api.include_router(producer_routes.routes(context, token_cache, self._end_watcher))
        claims = ClaimHandler(context, token_cache, self._dispatcher, queue_watcher)
        api.include_router(worker_routes.routes(context, claims, self._dispatcher))
        api.get(HEALTH_PATH, include_in_schema=False)(_health)
        api.get("/v1/token", name="get_token", response_model=answers.Token)(_token)
        for kind in (TaskQueuesError, Refusal, HTTPException, RequestValidationError, Exception):
            api.add_exception_handler(kind, _refuse)

    def start(self) -> None:
        self._report()
        for loop in self._loops:
            loop.start()

    def end_long_polls(self) -> None:
        """Answer every waiting request now, so that the server can shut down.

        The clients then repeat their requests, and reach another gateway.
        """
        self._dispatcher.dismiss()
        self._end_watcher.end_all()

    def stop(self) -> None:
        for loop in self._loops:
            loop.ask_to_stop()
        presence.leave(self._context.db, presence.GATEWAY)

    def _report(self) -> float:
        # While no gateway is alive, remote workers cannot renew their leases, so relays hold off
        # reclaiming their jobs. For that to work, relays must notice that a gateway has gone before
        # those leases expire. So we report several times per lease.
        settings = self._context.settings
        every = min(settings.presence_seconds, settings.lease_seconds / 6)
        presence.report(self._context.db, presence.GATEWAY, every)
        return every


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add bearer authentication to the schema. FastAPI does not know that `Guard` checks it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


async def _health() -> Response:
    return json_response({})


async def _token(request: Request) -> Response:
    """Return what this token allows."""
    return json_response(request.scope["grant"]._asdict())


async def _refuse(_: Request, error: Exception) -> Response:
    response = refusal_response(*status_and_reason(error))
    response.headers.update(getattr(error, "headers", None) or {})
    return response
