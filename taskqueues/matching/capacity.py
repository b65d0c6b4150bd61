"""Whether any live bot can serve a job's needs: hints in Redis, the truth in PostgreSQL."""

import time
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.broker import marks
from taskqueues.broker.connection import Hints
from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY, has_any_of
from taskqueues.matching.identity import Needs
from taskqueues.settings import Settings

# Two entries, so that a departing bot can take back what polls wrote and leave callers' promises.
_SEEN = "taskqueues:seen:"
_PROMISED = "taskqueues:promised:"

# A poll rewrites an entry only once this share of its life is gone, however many bots there are.
_REFRESH_AFTER = 0.125
# One process does not even ask more often than this.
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
        if seconds:
            with self._hints.link() as link:
                marks.lengthen(link, [_PROMISED + needs.name], seconds, seconds)

    def probably(self, needs: Needs) -> bool | None:
        keys = (_SEEN + needs.name, _PROMISED + needs.name)
        found = self._hints.attempt(lambda link: marks.any_is_set(link, keys))
        return True if found else None

    def certainly(self, needs: Needs) -> bool:
        if self.probably(needs):
            return True
        matching, params = has_any_of(needs.flats)
        timeout = self._settings.bot_timeout_seconds
        any_bot = text(_ANY_BOT.format(matching=matching))
        if not self._db.execute(any_bot, bot_timeout=timeout, **params):
            return False
        self.mark_live([needs.name])
        return True
