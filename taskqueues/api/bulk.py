"""Retrying or cancelling all the jobs that match a filter, in a series of short transactions."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from taskqueues.db.engine import Database
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter, Selection
from taskqueues.store.workflows.queries import relatives

_JOBS_PER_TRANSACTION = 1000


class Bulk(NamedTuple):
    """An action on many jobs.

    The matching ids are read once, at the start. A job can change state after that, so `act` must
    check the states again in each transaction.
    """

    db: Database
    which: Filter
    act: Callable[[Sequence[str]], int]
    # If true, also act on matching jobs that the same workflows create in the meantime. For
    # example, a job can finish just before it would be cancelled, and send its chain's next step.
    follows_workflows: bool = False

    def size(self) -> int:
        return search.count(self.db, self.which).total()

    def select(self) -> Selection:
        """Return the jobs that match the filter now."""
        return search.select(self.db, self.which)

    def steps(self, only: Set[str] | None = None) -> Iterator[int]:
        """Do the action, and yield the number of jobs that each transaction has changed.

        With `only`, act on just those ids, if they still match. Their workflows are not followed.
        """
        ids, seen = self.select().ids(), set[str]()
        if only is not None:
            ids &= only
        while ids:
            # Sorted ids are in index order, which is also roughly the order of enqueueing.
            ordered = sorted(ids)
            for start in range(0, len(ordered), _JOBS_PER_TRANSACTION):
                yield self.act(ordered[start : start + _JOBS_PER_TRANSACTION])
            seen |= ids
            ids = self._successors_of(seen) if self.follows_workflows and only is None else set()

    def run(self, only: Set[str] | None = None) -> int:
        return sum(self.steps(only))

    def _successors_of(self, seen: set[str]) -> set[str]:
        new = self.select().ids() - seen
        return new & relatives(self.db, seen & relatives(self.db, new))
