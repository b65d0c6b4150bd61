"""Turning errors into HTTP statuses, with messages that reveal nothing of the servers."""

import logging

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from taskqueues.errors import (
    AttemptGone,
    BrokerUnavailable,
    DatabaseUnavailable,
    Forbidden,
    NotFound,
    TaskQueuesError,
)
from taskqueues.gateway.context import json_response
from taskqueues.gateway.quotas import OverQuota
from taskqueues.model.text import show

logger = logging.getLogger(__name__)

UNAVAILABLE = "the gateway cannot reach its servers now; try again"

_STATUSES = {Forbidden: 403, NotFound: 404, AttemptGone: 409, OverQuota: 429}


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def refusal_response(status: int, reason: str) -> Response:
    response = json_response({"error": reason}, status)
    if status == 401:
        response.headers.update({"WWW-Authenticate": "Bearer", "Connection": "close"})
    elif status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def status_and_reason(error: Exception) -> tuple[int, str]:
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
            fault = "the gateway takes no such field" if is_extra else first["msg"]
            return 422, f"{show(where)}: {fault}"
    return 500, "the gateway has failed; its log has the cause"
