"""A retry or a cancel of all the jobs that match a filter, in short transactions."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from taskqueues.db.engine import Database
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter, Selection
from taskqueues.store.workflows.queries import relatives

_JOBS_PER_TRANSACTION = 1000


class Bulk(NamedTuple):
    """The ids are read at the start. Each transaction checks its jobs' states again."""

    db: Database
    which: Filter
    act: Callable[[Sequence[str]], int]
    # Also act on the matching jobs that those jobs' workflows go on to meanwhile.
    follows_workflows: bool = False

    def size(self) -> int:
        return search.count(self.db, self.which).total()

    def select(self) -> Selection:
        """Return the jobs that it would act on now."""
        return search.select(self.db, self.which)

    def steps(self, only: Set[str] | None = None) -> Iterator[int]:
        """Yield how many jobs each transaction has changed.

        With `only`, take just those of its jobs that still match, and not even their successors.
        """
        ids, seen = self.select().ids(), set[str]()
        if only is not None:
            ids &= only
        while ids:
            ordered = sorted(ids)  # which is index order, and roughly the order of enqueueing
            for start in range(0, len(ordered), _JOBS_PER_TRANSACTION):
                yield self.act(ordered[start : start + _JOBS_PER_TRANSACTION])
            seen |= ids
            ids = self._successors_of(seen) if self.follows_workflows and only is None else set()

    def run(self, only: Set[str] | None = None) -> int:
        return sum(self.steps(only))

    def _successors_of(self, seen: set[str]) -> set[str]:
        new = self.select().ids() - seen
        return new & relatives(self.db, seen & relatives(self.db, new))
