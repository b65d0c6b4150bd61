"""What the pages of one Flower process share."""

import time
from concurrent.futures import ThreadPoolExecutor

from taskqueues.app import App
from taskqueues.matching.report import Fleet
from taskqueues.ops.explain import Explainer
from taskqueues.ops.sampler import Sampler
from taskqueues.ops.suggest import Commands

_THREADS = 8
_BROKER_CHECK_SECONDS = 1


class Site:
    def __init__(self, app: App, commands: Commands, sampler: Sampler) -> None:
        self.app, self.commands, self.sampler = app, commands, sampler
        self.db, self.settings = app._parts.db, app._parts.settings
        self.fleet = Fleet(self.db, self.settings)
        self.explainer = Explainer(self.db, self.settings, commands, self.broker_trouble)
        # Flower's own threads can all be waiting for a frozen Redis, and an action can take long.
        self.readers = ThreadPoolExecutor(_THREADS, "taskqueues-page")
        self.actors = ThreadPoolExecutor(_THREADS, "taskqueues-action")
        self._broker_trouble: str | None = None
        self._next_broker_check = 0.0

    def broker_trouble(self) -> str | None:
        if time.monotonic() >= self._next_broker_check:
            self._next_broker_check = float("inf")  # other threads take the last answer meanwhile
            try:
                self._broker_trouble = self.app._parts.hints.trouble()
            finally:
                self._next_broker_check = time.monotonic() + _BROKER_CHECK_SECONDS
        return self._broker_trouble
