"""Which queues' jobs may be published: the plain ones, and those that a live bot serves."""

import random
import time
from collections.abc import Collection

from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.matching import queues
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import GarbledRoute, is_routed, needs_of
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.settings import Settings
from taskqueues.store.dispatch.queues import Sample, samples
from taskqueues.store.lifecycle.conclude import conclude_waiting

# A queue with jobs is registered for this long, and again when less than half of that is left.
_REGISTRATION_SECONDS = 3600
# A flood of new queues must not hold up the ones that exist. The rest wait for the next pass.
_REGISTRATIONS_PER_PASS = 500
# A queue that was found served is not asked about again for this long.
_CACHE_SECONDS = 0.5


class ServedQueues:
    def __init__(self, db: Database, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._served: set[str] = set()
        self._cached_until = 0.0

    def served(self, names: Collection[str]) -> set[str]:
        """Keep these queues in being, and return the ones that are worth publishing to."""
        if time.monotonic() > self._cached_until:
            self._served, self._cached_until = set(), time.monotonic() + _CACHE_SECONDS
        served = self._served
        routed = {name for name in names if is_routed(name) and name not in served}
        known = self._survey(routed)
        missing = list(routed - known.keys())[:_REGISTRATIONS_PER_PASS]
        if wanted := list(filter(None, map(self._needs_of, samples(self._db, missing)))):
            needed = _REGISTRATION_SECONDS + random.uniform(0, self._settings.queue_jitter_seconds)
            queues.register_all(self._db, self._settings, self._hints, wanted, needed)
            known.update(self._survey(missing))
        served.update(name for name, is_served in known.items() if is_served)
        return {name for name in names if name in served or not is_routed(name)}

    def _survey(self, names: Collection[str]) -> dict[str, bool]:
        return queues.survey(self._db, self._settings, names, _REGISTRATION_SECONDS / 2)

    def _needs_of(self, job: Sample) -> Needs | None:
        """A job whose route is garbled fails."""
        try:
            needs = needs_of(job.plan, job.slice)
            if needs.name != job.queue:
                raise GarbledRoute("it leads to another queue")
        except GarbledRoute as error:
            failure = [Ending(job.id, Outcome.FAILED, str(error))]
            self._db.transact(
                lambda sql: conclude_waiting(sql, self._settings, failure, [job.generation])
            )
            return None
        return needs
