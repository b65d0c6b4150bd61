"""The thread that settles short jobs in sets, in the worker's main process.

A commit takes longer than such a job, and its pool process can start the next one meanwhile. Here
an ending is also safe from whatever that next job does to its process.
"""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from taskqueues.db.engine import outlasting_outage
from taskqueues.model.attempts import Delivery, Ending
from taskqueues.worker.direct import WorkerStore

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.02


class _Unsettled(NamedTuple):
    delivery: Delivery
    ending: Ending


class Settler:
    def __init__(self, store: WorkerStore, announce: Callable[[list[str]], None]) -> None:
        self._store = store
        self._announce = announce
        self._unsettled: dict[str, _Unsettled] = {}
        self._nudges: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="taskqueues-settler", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def add(self, delivery: Delivery, ending: Ending) -> None:
        self._unsettled[delivery.token] = _Unsettled(
            delivery, ending._replace(token=delivery.token)
        )
        self._nudges.put(None)

    def held(self) -> list[Delivery]:
        """Their leases must be renewed until they are settled."""
        return [each.delivery for each in self._unsettled.copy().values()]

    def finish(self, is_hurried: Callable[[], bool]) -> None:
        while self._unsettled and not is_hurried():
            time.sleep(_GATHER_SECONDS)

    def _run(self) -> None:
        while True:
            self._nudges.get()
            while not self._nudges.empty():
                self._nudges.get()
            jobs = self._unsettled.copy()
            try:
                self._settle([job.ending for job in jobs.values()])
            except Exception:
                logger.exception("Could not record some jobs' ends; the relay will take them back")
            for token in jobs:
                del self._unsettled[token]
            # Only jobs that end faster than they can be committed wait for company.
            if len(jobs) > 1 or self._unsettled:
                time.sleep(_GATHER_SECONDS)

    def _settle(self, endings: list[Ending]) -> None:
        ours = outlasting_outage(lambda: self._store.finish(None, endings))
        self._announce([each.id for each in endings if each.result and each.result.record])
        for job_id in {each.id for each in endings} - ours:
            logger.warning("Job %r was no longer this worker's, or was already settled", job_id)
