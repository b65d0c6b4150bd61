"""The gateway as an ASGI application: its routes, its errors, and its threads."""

import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from taskqueues.app import App
from taskqueues.background import Loop
from taskqueues.errors import (
    AttemptGone,
    BrokerUnavailable,
    DatabaseUnavailable,
    Forbidden,
    NotFound,
    TaskQueuesError,
)
from taskqueues.gateway import outcomes, producer_routes, worker_routes
from taskqueues.gateway.context import Context, json_response
from taskqueues.gateway.guard import HEALTH_PATH, UNAVAILABLE, Guard, Refusal, TokenCache
from taskqueues.gateway.producer_routes import EndWatcher
from taskqueues.gateway.waiting import MessageDispatcher, QueueWatcher
from taskqueues.model.text import show
from taskqueues.store import presence
from taskqueues.version import VERSION

logger = logging.getLogger(__name__)

_STATUSES = {Forbidden: 403, NotFound: 404, AttemptGone: 409}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_REFUSAL = {"description": "A refusal.", "content": {"application/json": {"schema": _ERROR}}}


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
            responses={"4XX": _REFUSAL, 503: _REFUSAL},
        )
        api.add_middleware(
            Guard, token_cache=token_cache, most_open=context.settings.requests_per_token
        )
        api.include_router(producer_routes.routes(context, token_cache, self._end_watcher))
        api.include_router(
            worker_routes.routes(context, token_cache, self._dispatcher, queue_watcher)
        )
        api.get(HEALTH_PATH, include_in_schema=False)(_health)
        api.get("/v1/token")(_token)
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
    status, reason = _status_and_reason(error)
    response = json_response({"error": reason}, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _status_and_reason(error: Exception) -> tuple[int, str]:
    match error:
        case DatabaseUnavailable() | BrokerUnavailable():  # the message could reveal host names
            logger.warning("Refused a request: %s", error)
            return 503, UNAVAILABLE
        case TaskQueuesError():
            return next((v for k, v in _STATUSES.items() if isinstance(error, k)), 422), str(error)
        case Refusal():
            return error.status, str(error)
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"][1:])) or first["loc"][0]
            is_extra = first["type"] == "extra_forbidden"
            return (
                422,
                f"{show(where)}: {'the gateway takes no such field' if is_extra else first['msg']}",
            )
    return 500, "the gateway has failed; its log has the cause"
