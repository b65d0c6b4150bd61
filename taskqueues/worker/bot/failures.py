"""Stopping a broken bot from fetching jobs as soon as it may be due for probation.

`matching/probation/` decides whether a *part*, which is the bot or one of its units, goes on
probation. The bot asks for that decision after a poll, but a broken bot could fail a whole queue
between two polls. So the worker also counts its own failures. When a part has failed
`probation_after` times in a row, the worker gives it no more jobs until it has asked.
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

# How often the worker asks again: while a decision is about to be made, and otherwise.
_BRIEF_SECONDS, _RECHECK_SECONDS = 0.1, 1
# The worker pauses to ask when a part's failures reach 1, 2, 4 and 8 times the threshold, and then
# 16, 24 and so on. So if every bot is failing and none goes on probation, the pauses cost little.
_ASK_AT = (1, 2, 4, 8)


class FailureTracker:
    def __init__(self, servers: DirectServers, bot_id: str, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the set of parts that may take jobs may have changed."""
        self.bot_id = bot_id
        # The number of consecutive failures of the bot, and of each unit.
        self.failures = Counter[BotPart]()
        self._servers = servers
        self._on_change = on_change
        # The latest answer from `out_of_service_parts`: the parts that are out of service.
        self._restrictions: OutOfService = {}
        # The parts that take no jobs until `out_of_service_parts` has been called again. Each value
        # is a unique marker. With it, `_ask` can tell a question that was raised while its call was
        # in flight, which that call's answer does not cover.
        self._questions: dict[BotPart, object] = {}
        self._asking = threading.Lock()
        self._loop = Loop("asking about probation", self._ask_if_due)

    def out_of_service(self) -> OutOfService:
        """Return the parts that are out of service, including those that wait for an answer."""
        waiting = dict.fromkeys(self._questions.copy(), Restriction())
        return {**self._restrictions, **waiting} if waiting else self._restrictions

    def note(self, delivery: Delivery, succeeded: bool | None) -> None:
        """Count a settled delivery. `succeeded` is None if it neither succeeded nor failed."""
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

    def on_poll(self, *, may_be_restricted: bool) -> None:
        """Call this after each poll, with its `Poll.may_be_restricted`."""
        self._loop.start()
        if may_be_restricted and not self._restrictions:  # otherwise the loop is already asking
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
                self._restrictions = self._servers.out_of_service_parts(self.bot_id)
            except TaskQueuesError as error:
                logger.debug("Could not ask which parts of the bot are out of service: %s", error)
            except Exception:
                logger.exception("Could not ask which parts of the bot are out of service")
            for part in before.keys() - self._restrictions.keys():
                self.failures.pop(part, None)
            # Let the parts go on even if the call failed. A fault in probation must never stop a
            # bot.
            for part, question in questions.items():
                if self._questions.get(part) is question:
                    del self._questions[part]
        if questions or self._restrictions != before:
            self._on_change()
