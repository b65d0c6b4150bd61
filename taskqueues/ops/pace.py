"""How fast each queue's jobs are getting done, and so how many places its load needs.

A *place* is room for one job in a worker: a process, a thread, or one of an asyncio pool's.
"""

import math
from datetime import datetime
from typing import NamedTuple

from taskqueues.db.sql import Sql
from taskqueues.model.parsing.durations import DAY
from taskqueues.store.stats import read
from taskqueues.store.stats.read import Period

# The present rate is that of this many seconds, and a backlog should be gone within as many.
_SECONDS = 300
_FEWEST_ATTEMPTS = 5


class Pace(NamedTuple):
    # The seconds for which an attempt usually takes up a place. None if none has ended lately.
    attempt_seconds: float | None = None
    # How many places have been in use on average.
    load: float = 0

    def in_use(self, running: int) -> float:
        """`running` is the number of places that the queue's jobs take up now."""
        return max(self.load, running)

    def backlog_seconds(self, ready: int, running: int) -> float | None:
        """Return how long `ready` jobs will take at the present rate, if that is known."""
        if not (ready and self.attempt_seconds is not None and (places := self.in_use(running))):
            return None
        return ready * self.attempt_seconds / places

    def places_needed(self, ready: int, running: int) -> int:
        """Return the places for the present load, and to start `ready` jobs within five minutes."""
        each = 1 if self.attempt_seconds is None else min(self.attempt_seconds / _SECONDS, 1)
        return max(math.ceil(self.in_use(running) + ready * each), min(ready, 1))


def paces(sql: Sql, now: datetime) -> dict[str, Pace]:
    """Return the pace of each queue in which an attempt has ended today or yesterday."""
    recent, until = Period.of(now, _SECONDS), read.recorded_until(sql) or now
    seconds = until.timestamp() - recent.start
    lately, found = read.by_name(sql, "queue", recent), {}
    for name, usual in read.by_name(sql, "queue", Period.of(now, DAY).in_days()).items():
        own = lately.get(name)
        timed = own if own and own.runs.count >= _FEWEST_ATTEMPTS else usual
        if timed.runs.count:
            attempt = timed.busy / timed.runs.count
            # A long attempt is counted when it ends, though most of it lies before this period.
            load = own.busy / seconds if own and attempt < _SECONDS / 5 and seconds > 0 else 0
            found[name] = Pace(attempt, load)
    return found
