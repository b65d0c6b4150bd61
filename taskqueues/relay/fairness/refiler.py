"""Moving waiting jobs to the right flow after a limit, a `fair_by` or a pause has changed.

A job's flow is stored in its row (`store/flow_control/flows.py`), so a change of the rules leaves
it out of date. A *sweep* goes through the pending jobs, a page at a time, and corrects it.
"""

import time
from collections.abc import Iterator

from taskqueues.db.sql import Sql
from taskqueues.store.flow_control import refile, rules

_CHECK_SECONDS = 0.5
# A producer's transaction can file a job under a pause, and commit after that pause has been
# lifted. So the paused jobs are swept repeatedly, even if no rule changes. After each such sweep,
# the loop waits this many times as long as the sweep took.
_REST_FACTOR = 100
_SHORTEST_REST = 2
_FINISHED = object()


class Refiler:
    def __init__(self, db: Sql) -> None:
        self._db = db
        self._version: str | None = None
        self._sweep: Iterator[None] | None = None
        self._below = refile.ALL
        self._began = self._next_sweep = self._next_stray_check = 0.0

    def run_once(self) -> float:
        """Start a sweep if one is needed, and do one page. Return the seconds to sleep."""
        # Forget the version until this round has succeeded. An error ends the sweep's generator,
        # and the next round then sees a changed version and starts a new sweep.
        swept, self._version = self._version, None
        version = rules.version(self._db)
        if time.monotonic() >= self._next_stray_check:
            rules.drop_stray_permits(self._db)
            self._next_stray_check = time.monotonic() + _SHORTEST_REST
        if version != swept:
            self._start(refile.ALL if version else refile.ALL_BUT_FREE)
        elif not self._sweep and time.monotonic() >= self._next_sweep:
            self._start(refile.PAUSED_ONES)
        if self._sweep and next(self._sweep, _FINISHED) is _FINISHED:
            took = time.monotonic() - self._began if self._below == refile.PAUSED_ONES else 0
            self._next_sweep = time.monotonic() + max(took * _REST_FACTOR, _SHORTEST_REST)
            self._sweep = None
        self._version = version
        return 0 if self._sweep else _CHECK_SECONDS

    def _start(self, below: str) -> None:
        self._sweep, self._began = refile.sweep(self._db, below), time.monotonic()
        self._below = below
