"""What all routes share: the app, threads for blocking calls, JSON responses and the audit log."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from kombu.utils.functional import LRUCache
from starlette.responses import Response

from taskqueues.app import App
from taskqueues.gateway.quotas import Quotas
from taskqueues.model.grants import Grant
from taskqueues.model.remote import strict
from taskqueues.model.text import printable
from taskqueues.servers.interface import direct_servers_of

T = TypeVar("T")

logger = logging.getLogger("taskqueues.actions")


class Threads:
    """Threads for blocking calls, of which no one token can take all.

    Each uses one PostgreSQL connection at a time, so they also limit the gateway's connections.
    """

    def __init__(self, app: App, count: int, *, for_one_token: int) -> None:
        self._pool = ThreadPoolExecutor(count, "gateway", initializer=app.set_current)
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(for_one_token))

    async def __call__(self, grant: Grant | None, work: Callable[..., T], *args: object) -> T:
        """Call the function for this token. All work that is for none counts as one token's."""
        async with self._turns[grant.name if grant else ""]:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, *args)


class Context:
    def __init__(self, app: App) -> None:
        self.app = app
        self.db, self.settings = app._parts.db, app._parts.settings
        self.servers = direct_servers_of(app)
        self.quotas = Quotas(self.db)
        # For the attempts that were past their time limit: their age when that was first seen.
        self.overdue: MutableMapping[tuple[str, str], float] = LRUCache(100_000)
        self.run = Threads(app, 6, for_one_token=3)
        # A late renewal loses its jobs, so it must never queue behind other work.
        self.run_renewal = Threads(app, 3, for_one_token=1)


def log_change(grant: Grant, change: str) -> None:
    logger.info("%s", printable(f"The token {grant.name} {change}"))


def json_response(content: object, status: int = 200) -> Response:
    """Return strict JSON with non-ASCII escaped, since UTF-8 cannot encode a lone surrogate."""
    try:
        text = json.dumps(content, default=_iso, allow_nan=False)
    except ValueError:
        text = json.dumps(strict(content), default=_iso)
    return Response(text, status, media_type="application/json")


def _iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
