"""What the outbox asks of whoever gives dimensions their meaning."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from taskqueues.store.records import JobState

UNPLACED = ""  # the queue of a job that has yet to be given a slice
NO_SLICE_YET = -1


@dataclass(frozen=True)
class Route:
    """A job's `queue`, and the `plan` that is stored for the router to read back."""

    queue: str
    plan: Any = None

    @property
    def first_slice(self) -> int | None:
        return NO_SLICE_YET if self.queue == UNPLACED else None


@dataclass(frozen=True)
class Waiting:
    """A job that is due for its first slice, or whose current `slice` has run out."""

    plan: Any
    slice: int
    due_at: datetime


@dataclass(frozen=True)
class Placement:
    queue: str
    slice: int
    deadline: datetime


@dataclass(frozen=True)
class Unplaceable:
    state: JobState
    reason: str


class Router(Protocol):
    def route(self, dimensions: object, slices: object) -> Route:
        """Check a producer's options, one of which is None. This touches no server."""

    def owns(self, queue: str) -> bool:
        """Say whether the name is one of those that `route` gives out."""

    def served(self, queues: Collection[str]) -> set[str]:
        """Keep these queues in being, and return the ones that are worth publishing to."""

    def place(self, jobs: Sequence[Waiting], now: datetime) -> list[Placement | Unplaceable]:
        """Choose each job's next slice."""
