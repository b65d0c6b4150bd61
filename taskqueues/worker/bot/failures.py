"""Asking for a bot's standing in time.

The servers decide on probation. But a broken bot could fail a whole queue between two polls, so the
worker counts its own failures too. When they reach the threshold it stops fetching until it has
asked.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable

from taskqueues.background import Loop
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Delivery
from taskqueues.model.service import WHOLE_BOT, BotPart, OutOfService, Restriction, units_in
from taskqueues.servers.interface import DirectServers

logger = logging.getLogger(__name__)

_BRIEF_SECONDS, _RECHECK_SECONDS = 0.1, 1
# It asks at these multiples of the threshold, and then at each multiple of the last. So a fleet in
# which everything fails is hardly slowed down.
_ASK_AT = (1, 2, 4, 8)


class FailureTracker:
    def __init__(self, servers: DirectServers, bot_id: str, on_change: Callable[[], None]) -> None:
        self.bot_id = bot_id
        # The failures in a row of the bot and of each unit.
        self.failures = Counter[BotPart]()
        self._servers = servers
        self._on_change = on_change
        self._restrictions: OutOfService = {}
        # The parts that wait for an answer. Each question has an object of its own, so that an
        # answer which was already on its way does not pass for its answer.
        self._questions: dict[BotPart, object] = {}
        self._asking = threading.Lock()
        self._loop = Loop("asking about probation", self._ask_if_due)

    def bars(self) -> OutOfService:
        waiting = dict.fromkeys(self._questions.copy(), Restriction())
        return {**self._restrictions, **waiting} if waiting else self._restrictions

    def note(self, delivery: Delivery, succeeded: bool | None) -> None:
        """A delivery has been settled. None stands for neither a success nor a failure."""
        if not delivery.bot or (succeeded and not self.failures and not self._restrictions):
            return
        for part in (WHOLE_BOT, *units_in(delivery.devices)):
            if succeeded:
                self.failures.pop(part, None)
            elif succeeded is False:
                self.failures[part] += 1
            if part in self._restrictions or (succeeded is False and self._is_time_to_ask(part)):
                self._questions[part] = object()
                self._loop.wake()

    def on_poll(self, *, is_watched: bool) -> None:
        """Call this at each poll, with what the poll has said."""
        self._loop.start()
        if is_watched and not self._restrictions:  # else the thread is asking already
            self._ask()
            self._loop.wake()

    def _is_time_to_ask(self, part: BotPart) -> bool:
        if not (threshold := self._servers.settings.probation_after):
            return False
        times, rest = divmod(self.failures[part], threshold)
        return not rest and (times in _ASK_AT or not times % _ASK_AT[-1])

    def _ask_if_due(self) -> float:
        if self._questions or self._restrictions:
            self._ask()
        is_brief = any(restriction.is_brief for restriction in self._restrictions.values())
        return _BRIEF_SECONDS if is_brief else _RECHECK_SECONDS

    def _ask(self) -> None:
        with self._asking:
            before, questions = self._restrictions, self._questions.copy()
            try:
                self._restrictions = self._servers.standing(self.bot_id)
            except TaskQueuesError as error:
                logger.debug("Could not ask for the bot's standing: %s", error)
            except Exception:
                logger.exception("Could not ask for the bot's standing")
            for part in before.keys() - self._restrictions.keys():
                self.failures.pop(part, None)
            # Even without an answer: trouble with this question must never stop a bot.
            for part, question in questions.items():
                if self._questions.get(part) is question:
                    del self._questions[part]
        if questions or self._restrictions != before:
            self._on_change()
