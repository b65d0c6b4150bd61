"""Retrying, cancelling or deleting the jobs that match a filter, in short transactions."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from taskqueues.db.engine import Database
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter, Selection
from taskqueues.store.workflows.families import relatives

_JOBS_PER_TRANSACTION = 1000


class Bulk(NamedTuple):
    """An action on many jobs.

    The matching ids are read once, at the start. A job can change state after that, so `act` must
    check the states again in each transaction.
    """

    db: Database
    which: Filter
    act: Callable[[Sequence[str]], int]
    # A job can finish just before it would be cancelled, and send its chain's next step. This is
    # then called with all the ids of that workflow, and must act on those that match by now.
    follow: Callable[[Sequence[str]], int] | None = None
    # This is called with all the ids before any is acted on, and may raise.
    check: Callable[[Sequence[str]], object] | None = None

    def size(self) -> int:
        return search.count(self.db, self.which).total()

    def select(self) -> Selection:
        """Return the jobs that match the filter now."""
        return search.select(self.db, self.which)

    def steps(self, only: Set[str] | None = None) -> Iterator[int]:
        """Do the action, and yield the number of jobs that each transaction has changed.

        With `only`, act on just those ids, if they still match. Their workflows are not followed.
        """
        seen = self.select().ids()
        if self.check:
            for ids in _in_parts(seen):
                self.check(ids)
        yield from map(self.act, _in_parts(seen if only is None else seen & only))
        while self.follow and only is None and (new := self.select().ids() - seen):
            gone_on = relatives(self.db, seen & relatives(self.db, new))
            if new.isdisjoint(gone_on):
                return
            seen |= new & gone_on
            yield from map(self.follow, _in_parts(gone_on))

    def run(self, only: Set[str] | None = None) -> int:
        return sum(self.steps(only))


def _in_parts(ids: Set[str]) -> Iterator[Sequence[str]]:
    # Sorted ids are in index order, which is also roughly the order of enqueueing.
    ordered = sorted(ids)
    for start in range(0, len(ordered), _JOBS_PER_TRANSACTION):
        yield ordered[start : start + _JOBS_PER_TRANSACTION]
