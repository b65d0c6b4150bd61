"""A retry or a cancel of all the jobs that match a filter, in short transactions."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from taskqueues.db.engine import Database
from taskqueues.store.queries import search
from taskqueues.store.queries.search import Filter
from taskqueues.store.workflows.relatives import relatives

_JOBS_PER_TRANSACTION = 1000


class Bulk(NamedTuple):
    """The ids are read at the start. Each transaction checks its jobs' states again."""

    db: Database
    which: Filter
    act: Callable[[Sequence[str]], int]
    # Also act on the matching jobs that those jobs' workflows go on to meanwhile.
    follows_workflows: bool = False

    def size(self) -> int:
        return search.count(self.db, self.which)

    def steps(self) -> Iterator[int]:
        """Yield how many jobs each transaction has changed."""
        ids, seen = search.ids(self.db, self.which), set[str]()
        while ids:
            for start in range(0, len(ids), _JOBS_PER_TRANSACTION):
                yield self.act(ids[start : start + _JOBS_PER_TRANSACTION])
            seen.update(ids)
            ids = self._successors_of(seen) if self.follows_workflows else []

    def run(self) -> int:
        return sum(self.steps())

    def _successors_of(self, seen: set[str]) -> list[str]:
        new = set(search.ids(self.db, self.which)) - seen
        return sorted(new & relatives(self.db, seen & relatives(self.db, new)))
