"""Finding out whether a queue has *capacity*: a live bot that could run its jobs.

Polls leave short-lived keys in Redis for the queues that they match. If a queue has such a key, the
answer is yes. If not, only PostgreSQL can tell.
"""

import time
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.broker import marks
from taskqueues.broker.connection import Hints
from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY, has_any_of
from taskqueues.matching.identity import Needs
from taskqueues.settings import Settings

# A queue has two keys: polls write the first, and `set_has_capacity` the second. So a bot that
# leaves can delete the first without cancelling a caller's promise.
_SEEN = "taskqueues:seen:"
_PROMISED = "taskqueues:promised:"

# A poll rewrites a key only once this fraction of its lifetime has passed. So the number of writes
# does not grow with the number of bots.
_REFRESH_AFTER = 0.125
# One process sends Redis the same queue at most once in this many seconds.
_MARK_SECONDS = 2

_ANY_BOT = f"SELECT 1 FROM taskqueues.bots AS bot WHERE {{matching}} AND {IS_CAPACITY} LIMIT 1"


class Capacity:
    def __init__(self, db: Sql, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._marked: set[str] = set()
        self._marked_until = 0.0

    def mark_live(self, names: Sequence[str]) -> None:
        """Record in Redis that these queues have a live bot."""
        if time.monotonic() >= self._marked_until:
            self._marked, self._marked_until = set(), time.monotonic() + _MARK_SECONDS
        if not self._marked.issuperset(names):
            keys = [_SEEN + name for name in names if name not in self._marked]
            self._marked.update(names)
            life = self._settings.capacity_seconds
            self._hints.attempt(
                lambda link: marks.lengthen(link, keys, life, life * (1 - _REFRESH_AFTER))
            )

    def withdraw(self, names: Sequence[str]) -> None:
        """Make these queues' capacity unknown, until another bot's poll marks them again."""
        if names:
            self._marked = set()
            self._hints.attempt(lambda link: marks.clear(link, [_SEEN + name for name in names]))

    def promise(self, needs: Needs, seconds: float) -> None:
        """Count the queue as having capacity for `seconds`, whether or not a bot matches it."""
        if seconds:
            with self._hints.link() as link:
                marks.lengthen(link, [_PROMISED + needs.name], seconds, seconds)

    def probably(self, needs: Needs) -> bool | None:
        """Ask only Redis. Return True, or None if it does not know."""
        keys = (_SEEN + needs.name, _PROMISED + needs.name)
        found = self._hints.attempt(lambda link: marks.any_is_set(link, keys))
        return True if found else None

    def besides(self, needs: Needs, node: str) -> bool:
        """Say whether the queue has a live bot other than the worker with this name."""
        matching, params = has_any_of(needs.flats)
        any_bot = text(_ANY_BOT.format(matching=f"({matching}) AND node IS DISTINCT FROM :node"))
        timeout = self._settings.bot_silent_seconds
        return bool(self._db.execute(any_bot, bot_timeout=timeout, node=node, **params))

    def certainly(self, needs: Needs) -> bool:
        """Ask Redis, and then PostgreSQL if Redis does not know."""
        if self.probably(needs):
            return True
        matching, params = has_any_of(needs.flats)
        timeout = self._settings.bot_timeout_seconds
        any_bot = text(_ANY_BOT.format(matching=matching))
        if not self._db.execute(any_bot, bot_timeout=timeout, **params):
            return False
        self.mark_live([needs.name])
        return True
