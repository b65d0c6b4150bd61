"""What the routes share."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from starlette.responses import Response

from taskqueues.app import App
from taskqueues.servers.interface import direct_servers_of

T = TypeVar("T")

# Each holds at most one connection to PostgreSQL at a time, however many requests wait.
_THREADS = 6


class Context:
    def __init__(self, app: App) -> None:
        self.app = app
        self.db, self.settings = app._parts.db, app._parts.settings
        self.servers = direct_servers_of(app)
        self._threads = ThreadPoolExecutor(_THREADS, "gateway", initializer=app.set_current)

    async def run(self, work: Callable[..., T], *args: object) -> T:
        """Call a function that blocks."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)


def json_response(content: object, status: int = 200) -> Response:
    """The JSON is ASCII, since a string may hold half of a surrogate pair."""
    return Response(json.dumps(content, default=_iso), status, media_type="application/json")


def _iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
