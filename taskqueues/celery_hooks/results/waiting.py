"""Waiting for results, as `get()` does.

The waiter polls PostgreSQL. It also subscribes to *hints* in Redis, which a worker publishes when
it has committed a result or a progress update. A hint ends the wait early, and a lost hint only
delays it until the next poll.
"""

import time
from collections.abc import Callable, Collection, Iterator

from celery import states
from celery.exceptions import TimeoutError as ResultTimeout

from taskqueues.blocking import sleep
from taskqueues.errors import DatabaseRefuses, DatabaseUnavailable
from taskqueues.model.records import Result
from taskqueues.servers.interface import ResultHints, Servers

_FIRST_POLL = 0.005
# While other results are still outstanding, collect hints for this long, and read them in one
# query.
_GATHER_SECONDS = 0.1
# Wait at least this many times as long as the last poll took, so a large group is polled less
# often.
_REST_FACTOR = 4


class ResultWaiter:
    """Waits until some results are ready, and yields each change of their states on the way."""

    def __init__(
        self,
        servers: Servers,
        result_ids: Collection[str],
        interval: float,
        on_interval: Callable[[], object] | None,
    ) -> None:
        self._servers = servers
        self._interval = interval
        self._on_interval = on_interval
        # The results that are not ready yet, each with the state in which it was last seen.
        self._last_seen: dict[str, Result | None] = dict.fromkeys(result_ids)
        self._outage: DatabaseUnavailable | None = None

    def poll_at_most(self, count: int) -> Iterator[tuple[str, Result]]:
        """Poll at most `count` times."""
        for number in range(count):
            if number and self._last_seen:
                sleep(self._interval)
            yield from self._poll()

    def _poll(self) -> list[tuple[str, Result]]:
        return self._read(self._last_seen)

    def until_ready(self, timeout: float | None) -> Iterator[tuple[str, Result]]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        yield from self._poll()
        if self._last_seen:
            with self._servers.follow_results(self._last_seen) as subscription:
                yield from self._follow(subscription, deadline)

    def _follow(self, subscription: ResultHints, deadline: float) -> Iterator[tuple[str, Result]]:
        pause, next_interval = _FIRST_POLL, time.monotonic() + self._interval
        while True:
            began = time.monotonic()
            # Yield the hinted progress first, since it is older than what the poll will find.
            yield from self._hinted_progress(subscription)
            yield from self._poll()
            if not self._last_seen:
                return
            if began >= deadline:
                raise ResultTimeout("The operation timed out.") from self._outage
            if self._on_interval and began >= next_interval:
                self._on_interval()
                next_interval = time.monotonic() + self._interval
            pause = self._interval if subscription.is_live else min(pause * 1.5, self._interval)
            now = time.monotonic()
            yield from self._listen(
                subscription, min(now + max(pause, (now - began) * _REST_FACTOR), deadline)
            )
            if not self._last_seen:
                return

    def _listen(self, subscription: ResultHints, until: float) -> Iterator[tuple[str, Result]]:
        """Wait for hints until the time `until`, and yield the changes that they point to."""
        hinted: set[str] = set()
        read_at = until
        while self._last_seen and (now := time.monotonic()) < until:
            result_id, progress = subscription.next(max(read_at - now, 0)) or ("", None)
            if progress:
                yield from self._changes({result_id: progress})
            elif result_id in self._last_seen:
                hinted.add(result_id)
                read_at = min(read_at, time.monotonic() + _GATHER_SECONDS)
            if hinted and (len(hinted) == len(self._last_seen) or time.monotonic() >= read_at):
                yield from self._read(hinted)
                hinted, read_at = set(), until

    def _hinted_progress(self, subscription: ResultHints) -> Iterator[tuple[str, Result]]:
        while hint := subscription.next(0):
            if progress := hint[1]:
                yield from self._changes({hint[0]: progress})

    def _read(self, ids: Collection[str]) -> list[tuple[str, Result]]:
        """Return the results that have changed. While PostgreSQL is down, return none of them."""
        try:
            found, self._outage = self._servers.read_results(ids), None
        except DatabaseRefuses:
            raise
        except DatabaseUnavailable as error:
            found, self._outage = {}, error
        return self._changes(found)

    def _changes(self, found: dict[str, Result]) -> list[tuple[str, Result]]:
        changes = [(k, v) for k, v in found.items() if self._last_seen.get(k, v) != v]
        for result_id, result in changes:
            if result.status in states.READY_STATES:
                del self._last_seen[result_id]
            else:
                self._last_seen[result_id] = result
        return changes
