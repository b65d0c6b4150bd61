"""Moving time in a test."""

from datetime import UTC, datetime, timedelta

from taskqueues.app import App
from taskqueues.db import clock
from taskqueues.model.parsing.durations import Duration, check_moment, to_seconds
from taskqueues.servers.connections import connections_of


class Clock:
    """Moves the database clock, which the library uses for all job times.

    Time is shifted, not frozen: the clock keeps running between moves.
    """

    def __init__(self, app: App) -> None:
        self._db = connections_of(app).db
        self._offset = timedelta()

    def now(self) -> datetime:
        return clock.now(self._db).astimezone(UTC)

    def advance(self, duration: Duration) -> None:
        self._shift(timedelta(seconds=to_seconds(duration, "the duration")))

    def move_to(self, moment: datetime) -> None:
        self._shift(check_moment(moment, "the moment") - self.now())

    def _shift(self, by: timedelta) -> None:
        self._offset += by
        clock.set_offset(self._db, self._offset)
