"""`app.matcher`: the public API for registering tasks and bots, capacity and quarantines."""

from collections.abc import Sequence

from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.matching import bots, quarantines, queues
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.identity import Bot, Needs
from taskqueues.matching.probation import streaks
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.parsing.durations import Duration, to_seconds
from taskqueues.model.slices import Slice, check_slices, wait_seconds
from taskqueues.model.text import show
from taskqueues.settings import Settings


class Matcher:
    def __init__(self, db: Database, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._capacity = Capacity(db, settings, hints)

    def assert_task(
        self, dimensions_or_slices: Dimensions | Sequence[Slice], expiration: Duration = 3600
    ) -> None:
        """Make sure that a queue exists for the task, or for each slice, until its deadline."""
        if isinstance(dimensions_or_slices, list | tuple):
            pieces = check_slices(dimensions_or_slices)
            wanted = [(Needs.of(piece.dimensions), wait_seconds(piece)) for piece in pieces]
        else:
            wanted = [(Needs.of(dimensions_or_slices), to_seconds(expiration, "expiration"))]
        deadline = 0.0
        for needs, wait in wanted:
            deadline += wait
            queues.register(self._db, self._settings, self._hints, needs, deadline)

    def assert_bot(self, dimensions: Dimensions) -> list[int]:
        """Report a bot as alive, and return the sorted numbers of the queues that it matches."""
        return self._poll_as(Bot.of(dimensions)).numbers

    def freshen_up_queues(self, bot_id: str) -> list[int]:
        """Mark a bot's queues as having capacity, and return their sorted numbers."""
        found = bots.queues_of(self._db, bot_id_of(bot_id))
        self._capacity.mark_live(found.names)
        return found.numbers

    def cleanup_after_bot(self, bot_id: str) -> None:
        """Forget a bot and its matches. A quarantine stays."""
        self._remove_bot(bot_id_of(bot_id))

    def quarantine(
        self, bot_id: str, reason: str = "", *, device: str | None = None, wait: bool = False
    ) -> None:
        """Give a bot no more work, across its restarts, until it is released.

        With a `device` such as "phone=3A1B", only that unit gets none. With `wait`, return once the
        bot or the unit is idle.
        """
        if not isinstance(reason, str):
            raise TaskQueuesError(f"the reason is {show(reason)}; give a string")
        bot_id, part = bot_id_of(bot_id), quarantines.part_of(device)
        served = [] if part.device else bots.queues_of(self._db, bot_id).names
        quarantines.add(self._db, bot_id, part, reason)
        self._capacity.withdraw(served)
        if wait:
            quarantines.wait_until_idle(self._db, self._settings, bot_id, part)

    def release(self, bot_id: str, *, device: str | None = None) -> bool:
        """End the quarantine and the probation of a bot or a unit. Return False if it had neither.

        Releasing a bot also ends its units' probations, but not their quarantines.
        """
        bot_id, part = bot_id_of(bot_id), quarantines.part_of(device)
        was_on_probation = streaks.forget(self._db, bot_id, part)
        return quarantines.remove(self._db, bot_id, part) or was_on_probation

    def probably_has_capacity(self, dimensions: Dimensions) -> bool | None:
        """Return True if Redis knows of a bot for the task, and None for unknown."""
        return self._capacity.probably(Needs.of(dimensions))

    def set_has_capacity(self, dimensions: Dimensions, seconds: Duration) -> None:
        """Count the task as served for a while, as when machines for it are booting."""
        self._capacity.promise(Needs.of(dimensions), to_seconds(seconds, "seconds"))

    def has_capacity(self, dimensions: Dimensions) -> bool:
        """Say whether a live bot matches the task, asking PostgreSQL if Redis does not know."""
        return self._capacity.certainly(Needs.of(dimensions))

    def _poll_as(
        self, bot: Bot, owner: bots.Owner | None = None, *, take_over: bool = False
    ) -> bots.Poll:
        found = bots.poll(self._db, self._settings, bot, owner, take_over=take_over)
        self._capacity.mark_live(found.names)
        return found

    def _remove_bot(self, bot_id: str, owner: str | None = None) -> bool:
        found = bots.queues_of(self._db, bot_id)
        removed = bots.remove(self._db, bot_id, owner)
        if removed:
            self._capacity.withdraw(found.names)
        return removed


def bot_id_of(given: object) -> str:
    return Bot.of({"id": given}).id
