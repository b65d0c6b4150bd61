"""Choosing jobs' detours, and looking after those that have messages."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from taskqueues.broker import lists
from taskqueues.broker.broadcasts import DETOURS_BUSY
from taskqueues.broker.connection import Broker
from taskqueues.db.sql import Sql
from taskqueues.matching import detours
from taskqueues.matching.crews import served_detours
from taskqueues.model.detours import Detour
from taskqueues.model.records import Taken
from taskqueues.settings import Settings

_ANNOUNCE_SECONDS = 1
_LIST_SECONDS = 60
# A job waits this long for another bot or unit that is busy. Then the one that failed it will do.
_AVOID_SECONDS = 600


def with_detours(sql: Sql, settings: Settings, jobs: Sequence[Taken]) -> list[Taken]:
    """Give each job the first of the detours that it wants to which a live worker would listen."""
    tried = {job.id: job for job in jobs if job.was_tried}
    wanted: dict[str, list[Detour]] = defaultdict(list)
    for job_id, worker, units in detours.failed_on(sql, tried):
        another_bot = Detour(tried[job_id].queue, tried[job_id].task, worker)
        wanted[job_id].append(another_bot)
        if units:
            wanted[job_id].append(another_bot._replace(units=units))
    for job in jobs:
        if job.was_unknown:
            wanted[job.id].append(Detour(job.queue, job.task))
    served = served_detours(sql, settings, set(chain(*wanted.values())))
    names = {
        job_id: detour.name
        for job_id, choices in wanted.items()
        if (detour := next((each for each in choices if each in served), None))
    }
    detours.note(sql, names)
    return [job._replace(detour=names[job.id]) if job.id in names else job for job in jobs]


class Detours:
    def __init__(self, db: Sql, settings: Settings, broker: Broker) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker

    def turn(self) -> float:
        """Tell workers which detours to listen to. Recall the jobs of those that nobody would."""
        if not (lanes := detours.in_use(self._db)):
            return _ANNOUNCE_SECONDS
        in_use = {Detour.named(lane.queue) for lane in lanes}
        deserted = [each.name for each in in_use - served_detours(self._db, self._settings, in_use)]
        detours.recall_overdue(self._db, [x.name for x in in_use if x.avoids], _AVOID_SECONDS)
        with self._broker.link() as link:
            if deserted:
                lists.delete(link, deserted)
                detours.recall(self._db, deserted)
            # What is left in a list once its jobs have gone is dead, and nobody may be listening.
            lists.keep_for(link, lanes, _LIST_SECONDS)
            link.tell_workers(DETOURS_BUSY, names=list({x.queue for x in lanes} - set(deserted)))
        return _ANNOUNCE_SECONDS
