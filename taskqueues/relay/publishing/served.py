"""Deciding which queues may be published to, and keeping the routed ones registered.

A plain Celery queue may always be published to. A *routed* queue, which is one that is derived from
dimensions, may be only while a live bot matches it. Bots match only registered queues
(`matching/queues.py`), so this module registers each routed queue that has jobs.
"""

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

# A queue with jobs is registered for this long, and renewed when less than half of that is left.
_REGISTRATION_SECONDS = 3600
# A flood of new queues must not delay the existing ones, so any more wait for the next pass.
_REGISTRATIONS_PER_PASS = 500
# How long the fact that a bot serves a queue is cached.
_CACHE_SECONDS = 0.5


class ServedQueues:
    def __init__(self, db: Database, settings: Settings, hints: Hints) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._served: set[str] = set()
        self._cached_until = 0.0

    def served(self, names: Collection[str]) -> set[str]:
        """Register or renew the routed queues among `names`, and return those to publish to."""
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
        """Say whether a bot serves each queue. Leave out the queues that need registering."""
        return queues.survey(self._db, self._settings, names, _REGISTRATION_SECONDS / 2)

    def _needs_of(self, job: Sample) -> Needs | None:
        """Read a queue's dimensions from one of its jobs.

        If the job's stored route is garbled, fail the job and return None.
        """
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
