"""One message's jobs, from their claim to their settle. This runs in the pool."""

import logging
import time
from collections.abc import Callable

from celery import Task
from sqlalchemy.exc import SQLAlchemyError

from taskqueues._text import first_line
from taskqueues.db.engine import outlasting_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.producer.collect import Collector, collecting
from taskqueues.store.for_workers import WorkerStore, Writes
from taskqueues.store.records import Claim, Delivery, Ending, Outcome
from taskqueues.worker.run import Run, running

logger = logging.getLogger(__name__)

# A batch's finished jobs are settled together, but none waits for that past the next one's end
# and this many seconds.
_SETTLE_SECONDS = 0.25

# Runs the task, and leaves in the run only what is to commit with the ending that it returns.
Execute = Callable[[Run, Claim], Ending]


def attempt(store: WorkerStore, task: Task, delivery: Delivery, execute: Execute) -> set[str]:
    """Return the ids of the jobs for which what `execute` said has been committed."""
    claims = outlasting_outage(lambda: store.claim(delivery))
    if not claims:
        logger.info("Job %r is not this worker's to run; dropping the message", delivery.ids[0])
    settled: set[str] = set()
    finished: list[Ending] = []
    settled_at = time.monotonic()
    for claim in claims:
        follow_ups = Collector(store.database_url)
        with running(Run(task, claim, store.session(claim.token), follow_ups)) as run:
            with collecting(follow_ups):
                ending = execute(run, claim)
            if run.is_bare and ending.traced and not ending.successor:
                finished.append(ending)
            elif _settle(store, run, claim, ending):
                settled.add(claim.id)
        if finished and (claim is claims[-1] or time.monotonic() - settled_at > _SETTLE_SECONDS):
            settled |= _finish(store, delivery.token, finished)
            finished, settled_at = [], time.monotonic()
    return settled


def _finish(store: WorkerStore, token: str, endings: list[Ending]) -> set[str]:
    settled = outlasting_outage(lambda: store.finish(token, endings))
    for ending in endings:
        if ending.id not in settled:
            _warn_fenced(ending.id)
    return settled


def _settle(store: WorkerStore, run: Run, claim: Claim, ending: Ending) -> bool:
    writes = run.follow_ups.writes if ending.traced else Writes()
    try:
        if run.session.is_open:
            settled = store.settle(claim.token, ending, writes, run.session)
        else:
            settled = outlasting_outage(lambda: store.settle(claim.token, ending, writes))
    except (TaskQueuesError, SQLAlchemyError) as error:
        run.session.close()
        lost = Ending(claim.id, Outcome.LOST, f"its commit failed ({first_line(error)})")
        outlasting_outage(lambda: store.settle(claim.token, lost, Writes()))
        return False
    if not settled:
        _warn_fenced(claim.id)
    return settled


def _warn_fenced(job_id: str) -> None:
    logger.warning("Job %r is no longer this worker's; nothing was committed", job_id)
