"""The state that one Flower process keeps between requests, shared by all of our pages."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeVar

from taskqueues.api.bulk import Bulk
from taskqueues.app import App
from taskqueues.matching.report import FleetReport
from taskqueues.ops.explain.explainer import Explainer
from taskqueues.ops.sampler import Sampler
from taskqueues.ops.suggest import Commands, Names, find_names
from taskqueues.store.queries.search import Selection

T = TypeVar("T")


_THREADS = 8
_BROKER_CHECK_SECONDS = 1
_NAMES_SECONDS = 5
_MOST_OUTCOMES = 2000
_MOST_BOT_NODES = 20_000
_MAX_PENDING_BYTES = 100_000_000


class BoundedCache(Generic[T]):
    """A thread-safe cache that evicts its oldest entries when their total weight is too high.

    The newest entry is always kept, even if it alone is over the limit.
    """

    def __init__(self, max_weight: int) -> None:
        self._free_weight = max_weight
        self._entries: dict[str, tuple[T, int]] = {}
        self._lock = threading.Lock()

    def put(self, key: str, value: T, weight: int = 1) -> None:
        with self._lock:
            self._free_weight += self._entries.pop(key, (None, 0))[1] - weight
            while self._free_weight < 0 and self._entries:
                self._free_weight += self._entries.pop(next(iter(self._entries)))[1]
            self._entries[key] = value, weight

    def get(self, key: str) -> T | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def take(self, key: str) -> T | None:
        with self._lock:
            value, weight = self._entries.pop(key, (None, 0))
            self._free_weight += weight
            return value


class ActionResult(NamedTuple):
    """The result of an action, kept so that the page it redirects to can show it."""

    message: str
    # The Bootstrap colour: "success", "warning" (see `actions.py`), or "danger" for a refusal.
    tone: str = "success"
    # If the action was refused: the key of its form, and the values to fill in again.
    refused_form: str | None = None
    typed: Mapping[str, str] = MappingProxyType({})
    # If the action met an outage: what replaces the message once the database answers again.
    after_outage: str = ""


class PendingBulkAction(NamedTuple):
    """A bulk action that is waiting for confirmation, with the jobs that the operator was shown."""

    action: str
    bulk: Bulk
    selection: Selection


class Dashboard:
    """The app, the reports, the thread pools and the caches that pages use."""

    def __init__(self, app: App, commands: Commands, sampler: Sampler) -> None:
        self.app, self.commands, self.sampler = app, commands, sampler
        self.db, self.settings = app._parts.db, app._parts.settings
        self.fleet = FleetReport(self.db, self.settings)
        self.explainer = Explainer(self.db, self.settings, commands, self.broker_trouble)
        # Pages get their own threads, because Flower's can all be blocked on a frozen Redis.
        # Actions get another pool, because slow bulk actions must not block pages.
        self.page_threads = ThreadPoolExecutor(_THREADS, "taskqueues-page")
        self.action_threads = ThreadPoolExecutor(_THREADS, "taskqueues-action")
        self.outcomes = BoundedCache[Future[ActionResult]](_MOST_OUTCOMES)
        self.pending_actions = BoundedCache[PendingBulkAction](_MAX_PENDING_BYTES)
        # The node names of the bots that pages have shown, by id. Jobs record only the node name,
        # and the database forgets which bot that was when its worker stops.
        self.bot_nodes = BoundedCache[str](_MOST_BOT_NODES)
        self._names: Names = {}
        self._names_until = 0.0
        self._broker_trouble: str | None = None
        self._next_broker_check = 0.0

    def broker_trouble(self) -> str | None:
        """Return why Redis cannot take messages, or None if it can. This is cached briefly."""
        if time.monotonic() >= self._next_broker_check:
            # While this thread checks, the other threads use the previous result.
            self._next_broker_check = float("inf")
            try:
                self._broker_trouble = self.app._parts.hints.trouble()
            finally:
                self._next_broker_check = time.monotonic() + _BROKER_CHECK_SECONDS
        return self._broker_trouble

    def names(self) -> Names:
        if time.monotonic() >= self._names_until:
            self._names = find_names(self.db, list(self.app.tasks))
            self._names_until = time.monotonic() + _NAMES_SECONDS
        return self._names
