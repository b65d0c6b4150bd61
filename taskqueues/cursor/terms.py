"""A cursor's identity and its options, with their validation."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import check_moment, to_seconds
from taskqueues.model.text import check_name, show


@dataclass(frozen=True)
class CursorKey:
    name: str
    scope: str

    @classmethod
    def checked(cls, name: object, scope: object) -> Self:
        scope = "" if scope == "" else check_name(scope, "the cursor's scope")
        return cls(check_name(name, "the cursor's name"), scope)

    def __str__(self) -> str:
        return f"cursor {self.name!r}" + (f" in scope {self.scope!r}" if self.scope else "")


@dataclass(frozen=True)
class Terms:
    """The validated options of a cursor. `timeout` and `lease` are in seconds."""

    interval: timedelta
    timeout: float
    lease: float | None
    start: datetime | None
    hold_on_crash: bool

    @classmethod
    def checked(
        cls, interval: object, timeout: object, lease: object, start: object, on_crash: object
    ) -> Self:
        if on_crash not in ("retry", "hold"):
            raise TaskQueuesError(f"on_crash is {show(on_crash)}; give 'retry' or 'hold'")
        return cls(
            timedelta(seconds=to_seconds(interval, "interval", least=0.001)),
            to_seconds(timeout, "timeout", least=0.001),
            None if lease is None else to_seconds(lease, "lease", least=0.1),
            None if start is None else check_moment(start, "start"),
            on_crash == "hold",
        )

    @property
    def lock_seconds(self) -> float:
        return min(self.lease or self.timeout, self.timeout)

    def first_watermark(self, now: datetime) -> datetime:
        """Return a new cursor's watermark: `start`, or else the start of the current period.

        Periods are counted from midnight UTC today. With a 6-hour interval, 14:00 gives 12:00.
        """
        midnight = check_moment(now, "now").replace(hour=0, minute=0, second=0, microsecond=0)
        return self.start or midnight + (now - midnight) // self.interval * self.interval
