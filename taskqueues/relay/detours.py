"""Choosing jobs' detours, and looking after those that have messages."""

from collections.abc import Sequence

from taskqueues.broker import lists
from taskqueues.broker.commands import DETOURS_BUSY
from taskqueues.broker.connection import Broker
from taskqueues.db.sql import Sql
from taskqueues.matching.crews import served_detours
from taskqueues.model.detours import Detour
from taskqueues.model.records import Taken
from taskqueues.settings import Settings
from taskqueues.store.dispatch import detours

_ANNOUNCE_SECONDS = 1
_LIST_SECONDS = 60


def with_detours(sql: Sql, settings: Settings, jobs: Sequence[Taken]) -> list[Taken]:
    """Give a detour to each job that wants one, if a live worker would listen to it."""
    wanted = {job.id: Detour(job.queue, job.task) for job in jobs if job.was_unknown}
    served = served_detours(sql, settings, set(wanted.values()))
    names = {job_id: detour.name for job_id, detour in wanted.items() if detour in served}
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
        with self._broker.link() as link:
            if deserted:
                lists.delete(link, deserted)
                detours.recall(self._db, deserted)
            # What is left in a list once its jobs have gone is dead, and nobody may be listening.
            lists.keep_for(link, lanes, _LIST_SECONDS)
            link.tell_workers(DETOURS_BUSY, names=list({x.queue for x in lanes} - set(deserted)))
        return _ANNOUNCE_SECONDS
