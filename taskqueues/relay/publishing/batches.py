"""Putting the jobs that the relay has taken into packs, each of which becomes one message."""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from taskqueues.db.sql import Sql
from taskqueues.model.records import Taken
from taskqueues.store.dispatch import lanes

_PACK_BYTES = 2**20
# A worker looks for revoked stamps only in a job's own message.
_STAMPED = '"stamped_headers":["'


@dataclass(eq=False)
class _Pack:
    jobs: list[Taken] = field(default_factory=list)
    bytes: int = 0
    is_full: bool = False
    # For a batch: when one of its jobs may wait no longer.
    goes_at: float = math.inf
    was_held: bool = False

    def add(self, job: Taken, most: int, now: float) -> None:
        self.jobs.append(job)
        self.goes_at = min(self.goes_at, now + (job.wait_left or 0))
        self.bytes += len(job.body)
        self.is_full = len(self.jobs) >= most or self.bytes >= _PACK_BYTES

    def takes(self, job: Taken) -> bool:
        first = self.jobs[0]
        return not self.is_full and (first.task, first.detour) == (job.task, job.detour)


class Packer:
    """Only a batch task's jobs wait for company. They do so here, in memory.

    If the relay dies meanwhile, their messages look lost, and the audit has them sent again.
    """

    def __init__(self, db: Sql) -> None:
        self._db = db
        self._filling: dict[Hashable, _Pack] = {}

    @property
    def due_at(self) -> float:
        """When the next of the batches that are filling must go, on the monotonic clock."""
        return min((pack.goes_at for pack in self._filling.values()), default=math.inf)

    def pack(self, jobs: Sequence[Taken]) -> list[list[Taken]]:
        """Return the packs to publish now, in the order of their first jobs."""
        now, packs = time.monotonic(), list(self._filling.values())
        latest, self._filling = self._filling, {}
        for job in jobs:
            if job.place is not None and job.wait_left is not None:
                job = job._replace(place=None)
            alone = job.place is not None or (_STAMPED in job.envelope and job.wait_left is None)
            most = 1 if alone else job.batch_size
            # Unless its task asks for packs, a job joins only the one right before it in its line.
            # So no job passes another.
            line = job.lane, job.flow
            key = _kind_of(job) if job.asks_for_packs or job.wait_left is not None else line
            if most == 1 or not ((pack := latest.get(key)) and pack.takes(job)):
                packs.append(pack := _Pack())
            pack.add(job, most, now)
            latest[line] = pack
            if most > 1:
                latest[key] = pack
        ready = []
        for pack in packs:
            if pack.is_full or pack.goes_at <= now:
                ready.append(self._released(pack))
            else:
                self._filling[_kind_of(pack.jobs[0])] = pack
        self._hold(jobs, now)
        return ready

    def _hold(self, jobs: Sequence[Taken], now: float) -> None:
        new = {job.id for job in jobs} if self._filling else set()
        for pack in self._filling.values():
            if joined := [job for job in pack.jobs if job.id in new]:
                pack.was_held = True
                lanes.hold(self._db, joined, pack.goes_at - now)

    def _released(self, pack: _Pack) -> list[Taken]:
        """The audit relies on a list's messages being in the order in which they were queued."""
        if pack.was_held and (queued_at := lanes.hold(self._db, pack.jobs, 0)):
            return [job._replace(queued_at=queued_at) for job in pack.jobs]
        return pack.jobs


def _kind_of(job: Taken) -> Hashable:
    return job.lane, job.task, job.detour
