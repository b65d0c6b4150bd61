"""Which queues' jobs may be published: the plain ones, and those that a live bot serves."""

from collections.abc import Collection

from taskqueues.broker import Hints
from taskqueues.db.engine import Database
from taskqueues.matching import queues
from taskqueues.matching.routes import GarbledRoute, is_routed, needs_of
from taskqueues.settings import Settings
from taskqueues.store.conclude import conclude_waiting
from taskqueues.store.queues import Sample, samples
from taskqueues.store.records import Ending, Outcome

# A queue with jobs is registered for this long, and again when less than half of that is left.
_HORIZON = 3600
# A flood of new queues must not hold up the ones that exist. The rest wait for the next pass.
_REGISTRATIONS_A_PASS = 50


class Admission:
    def __init__(self, db: Database, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints

    def served(self, names: Collection[str]) -> set[str]:
        """Keep these queues in being, and return the ones that are worth publishing to."""
        routed = set(filter(is_routed, names))
        known = self._survey(routed)
        missing = list(routed - known.keys())[:_REGISTRATIONS_A_PASS]
        for job in samples(self._db, missing):
            self._register(job)
        known.update(self._survey(missing))
        return {name for name in names if name not in routed or known.get(name)}

    def _survey(self, names: Collection[str]) -> dict[str, bool]:
        return queues.survey(self._db, self._settings, names, _HORIZON / 2)

    def _register(self, job: Sample) -> None:
        try:
            needs = needs_of(job.plan, job.slice)
            if needs.name != job.queue:
                raise GarbledRoute("it leads to another queue")
        except GarbledRoute as error:
            failure = [Ending(job.id, Outcome.FAILED, str(error))]
            self._db.transact(
                lambda sql: conclude_waiting(sql, self._settings, failure, [job.generation])
            )
        else:
            queues.register(self._db, self._settings, self._hints, needs, _HORIZON)
