"""What all routes share: the app, a thread pool for blocking calls, and JSON responses."""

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

# Each thread uses one PostgreSQL connection at a time, so this also limits how many connections
# requests use, however many of them are open.
_THREADS = 6


class Context:
    def __init__(self, app: App) -> None:
        self.app = app
        self.db, self.settings = app._parts.db, app._parts.settings
        self.servers = direct_servers_of(app)
        self._threads = ThreadPoolExecutor(_THREADS, "gateway", initializer=app.set_current)

    async def run(self, work: Callable[..., T], *args: object) -> T:
        """Run a blocking function in the thread pool."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)


def json_response(content: object, status: int = 200) -> Response:
    """Return JSON with non-ASCII escaped, since UTF-8 cannot encode a lone surrogate."""
    return Response(json.dumps(content, default=_iso), status, media_type="application/json")


def _iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
