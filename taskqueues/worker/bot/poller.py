"""The thread that polls for a bot, and subscribes its worker to the queues that it matches.

A *poll* reports the bot's dimensions to the database, and returns its queues (`matching/bots.py`).
"""

import logging
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence

from celery.worker.consumer import Consumer

from taskqueues.background import Loop
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import Owner, Poll
from taskqueues.matching.identity import Bot
from taskqueues.matching.satisfies import satisfies
from taskqueues.model.dimensions import Dimensions
from taskqueues.servers.interface import DirectServers
from taskqueues.worker.bot.failures import FailureTracker
from taskqueues.worker.bot.options import Declared, merge
from taskqueues.worker.bot.resources import FreeResources
from taskqueues.worker.places import places_of
from taskqueues.worker.subscriptions import (
    FEW_QUEUES,
    MOST_QUEUES,
    Subscriptions,
    worth_listening_to,
    worth_probing,
)

logger = logging.getLogger(__name__)

# How long the worker waits for a poll when it starts or exits, in seconds.
_LONGEST_POLL = 5
# A bot that has resources, or very many busy queues, leaves some of its queues out of each fetch.
# Only a poll shows what is waiting in those, so such a bot polls at least this often.
_FAST_POLL_SECONDS = 1
_LOG_EVERY_SECONDS = 60


class Poller:
    def __init__(
        self,
        servers: DirectServers,
        declared: Declared,
        resources: FreeResources,
        failure_tracker: FailureTracker,
        providers: Sequence[Callable[[], Dimensions | None]],
        is_busy: Callable[[], bool],
        is_shutting_down: Callable[[], bool],
    ) -> None:
        """`providers` are the app's `bot_dimensions` functions, which are called at each poll."""
        self._servers = servers
        self._poll_seconds = servers.settings.bot_poll_seconds
        self._is_busy = is_busy
        self._is_shutting_down = is_shutting_down
        # The queues with dimensions whose jobs this worker may claim.
        self.matched: frozenset[str] = frozenset()
        self._declared = declared
        self._resources = resources
        self._failure_tracker = failure_tracker
        self._providers = providers
        self._bot = self._bot_with(())
        self._owner = Owner("", "")
        self.subscriptions = Subscriptions()
        # The last poll's result, for the event loop to pass to `Subscriptions.follow`.
        self._matched_and_busy: tuple[frozenset[str], set[str]] = frozenset(), set()
        self._consumer: Consumer | None = None
        self._event_loop_seen_at = 0.0
        self._fetches_left = 0
        self._reported_kept_for: str | None = None
        self._logged_at: dict[str, float] = {}
        self._polled = threading.Event()
        self._is_leaving = self._is_exiting = False
        self._loop = Loop("polling as a bot", self._poll_or_leave)

    def connect(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._event_loop_seen_at = time.monotonic()
        if not self._loop.has_started:
            process = f"pid {os.getpid()} on {socket.gethostname()} ({secrets.token_hex(4)})"
            units = self._declared.inventory.units
            self._owner = Owner(consumer.hostname, process, sorted(consumer.app.tasks), units)
            self._loop.start()
            self._polled.wait(_LONGEST_POLL)  # so that "ready" in the log means registered
        else:
            self._loop.wake()
        self._subscribe()
        self.subscriptions.connect(consumer.task_consumer)

    def disconnect(self) -> None:
        self.subscriptions.disconnect()
        self._consumer = None

    def leave(self) -> None:
        """Stop polling. A busy bot stays registered, as draining, until its jobs have ended."""
        if not self._is_leaving:
            self._is_leaving = True
            self._loop.wake()
            if not self._is_busy():
                self.finish()

    def finish(self) -> None:
        """Unregister the bot now, even if jobs are still running."""
        if not self._is_exiting:
            self._is_leaving = self._is_exiting = True
            self._loop.wake()
            self._loop.wait_until_stopped(time.monotonic() + _LONGEST_POLL)

    def on_queue_added(self, flats: Sequence[Sequence[str]]) -> None:
        """Poll at once if this bot matches a new queue. An empty flat set matches every bot."""
        has = set(self._bot.pairs)
        if any(not flat or satisfies(has, flat) for flat in flats):
            self._loop.wake()

    def note_busy(self, names: Sequence[str]) -> None:
        """Handle a relay's broadcast that these queues have messages again."""
        self.subscriptions.note_busy(names)
        if len(names) > MOST_QUEUES:
            self._loop.wake()

    def note_fetch(self) -> None:
        """Count a fetch, and poll early if it is time to listen to other queues.

        If more than `MOST_QUEUES` queues are busy, the worker listens to only some. It chooses
        again after that many fetches, so that the others need not wait for these to be empty.
        """
        self._fetches_left -= 1
        if not self._fetches_left:
            self._loop.wake()

    def _poll_or_leave(self) -> float:
        # Check for a shutdown too: with the solo pool, `leave` is not called until the task has
        # ended.
        if self._is_leaving or self._is_shutting_down():
            return self._drain_or_unregister()
        try:
            if self._is_consuming():
                self._poll()
        finally:
            if consumer := self._consumer:
                consumer.call_soon(self._subscribe)
        pause = self._poll_seconds * random.uniform(0.8, 1)
        _, busy = self._matched_and_busy
        if self._declared.inventory.totals or len(busy) >= MOST_QUEUES:
            return min(pause, _FAST_POLL_SECONDS)
        return pause

    def _drain_or_unregister(self) -> float:
        if self._is_busy() and not self._is_exiting:
            self._servers.report_draining(self._bot.id, self._owner)
            return self._poll_seconds
        self._loop.ask_to_stop()
        try:
            self._servers.leave(self._bot.id, self._owner)
        except TaskQueuesError as error:
            logger.warning("Bot %r stays registered until it times out: %s", self._bot.id, error)
        return 0

    def _is_consuming(self) -> bool:
        """Say whether the worker's event loop has run lately, or the worker is running a job.

        If neither is so, the worker is stuck or has lost Redis. It then stops polling, so that it
        does not count as capacity for its queues.
        """
        silent = time.monotonic() - self._event_loop_seen_at
        return silent < 3 * self._poll_seconds + _LONGEST_POLL or self._is_busy()

    def _bot_with(self, more: Sequence[Dimensions]) -> Bot:
        declared = self._declared
        dimensions = merge([declared.dimensions, *more])
        return Bot.of(dimensions, declared.inventory.totals, declared.only_for)

    def _poll(self) -> None:
        try:
            self._bot = self._bot_with([ask() or {} for ask in self._providers])
        except Exception as error:  # noqa: BLE001 - users' code
            self._log_throttled("ask", "bot_dimensions failed, so the last ones stand: %r", error)
        if consumer := self._consumer:
            self._owner = self._owner._replace(places=places_of(consumer))
        # On its first poll, a worker takes the bot id from any other that has it. That other is
        # usually an earlier instance of this worker, which was killed.
        found = self._servers.poll(self._bot, self._owner, take_over=not self._polled.is_set())
        self._failure_tracker.on_poll(may_be_restricted=found.may_be_restricted)
        is_many = len(found.names) > FEW_QUEUES
        busy = self._servers.busy_queues(worth_probing(found.names, found.resources))
        # Do this before setting `matched`, or a new queue's job could start without its resources.
        self._resources.follow(found.resources, busy)
        self.matched = matched = frozenset(found.names)
        self._matched_and_busy = (
            matched,
            worth_listening_to(busy, self._resources) if is_many else set(),
        )
        if (kept_for := self._resources.kept_for) != self._reported_kept_for:
            self._servers.report_kept_for(self._bot.id, kept_for)
            self._reported_kept_for = kept_for
        self._fetches_left = MOST_QUEUES if len(busy) > MOST_QUEUES else 0
        self._report_rival(found)
        self._polled.set()

    def _report_rival(self, found: Poll) -> None:
        if found.yielded:
            self._log_throttled(
                "rival",
                "Another worker, %s, has the same bot id %r, so this one takes no routed jobs; "
                "give each its own --hostname or --dimension id=...",
                found.rival,
                self._bot.id,
            )
        elif found.rival:
            logger.warning("Took over the bot id %r from %s", self._bot.id, found.rival)

    def _subscribe(self) -> None:
        """Apply the last poll's result. This must run in the event loop."""
        self._event_loop_seen_at = time.monotonic()
        self.subscriptions.follow(*self._matched_and_busy)

    def _log_throttled(self, topic: str, message: str, *args: object) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(topic, float("-inf")) >= _LOG_EVERY_SECONDS:
            self._logged_at[topic] = now
            logger.error(message, *args)
