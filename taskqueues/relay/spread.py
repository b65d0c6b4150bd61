"""Counting the lanes of one crew in which a share's jobs take turns with other shares'.

A worker that fetches from such a lane for one share's sake also gets the others' jobs. A share that
is in several would get that many times its due, so it is given that much less weight in each.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from taskqueues.model.records import Lane

_MOST_REMEMBERED = 100_000


@dataclass
class _Trail:
    jobs: int = 0
    # For each lane, the value of `jobs` when it last took one.
    last: dict[Lane, int] = field(default_factory=dict)


class Spreads:
    def __init__(self) -> None:
        self._trails: dict[Hashable, _Trail] = {}

    def count(self, share: Hashable, taken: Mapping[Lane, int], in_redis: int) -> int:
        """Note the jobs that its lanes have just taken. The whole crew has `in_redis` waiting.

        A lane stops counting once the share's other lanes have been refilled a few times without
        it, as when its jobs fit on no worker for now.
        """
        trail = self._trails.pop(share, None) or _Trail()
        self._trails[share] = trail
        if len(self._trails) > _MOST_REMEMBERED:
            del self._trails[next(iter(self._trails))]
        trail.jobs += sum(taken.values())
        trail.last.update(dict.fromkeys(taken, trail.jobs))
        since = trail.jobs - 2 * len(trail.last) - in_redis / 4
        trail.last = {lane: at for lane, at in trail.last.items() if at >= since}
        return len(trail.last)
