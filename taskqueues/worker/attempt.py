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
from taskqueues.worker.stopwatch import Stopwatch

logger = logging.getLogger(__name__)

# A batch's finished jobs are settled together, but none waits for that past the next one's end
# and this many seconds.
_SETTLE_SECONDS = 0.25

# Runs the task, and leaves in the run only what is to commit with the ending that it returns.
Execute = Callable[[Run, Claim], Ending]


def attempt(
    store: WorkerStore, task: Task, delivery: Delivery, stopwatch: Stopwatch, execute: Execute
) -> set[str]:
    """Return the ids of the jobs for which what `execute` said has been committed."""
    claims = outlasting_outage(lambda: store.claim(delivery))
    if not claims:
        logger.info("Job %r is not this worker's to run; dropping the message", delivery.ids[0])
    settled: set[str] = set()
    finished: list[tuple[Claim, Ending]] = []
    settled_at = time.monotonic()
    for claim in claims:
        follow_ups = Collector(store.database_url)
        with running(Run(task, claim, store.session(claim.token), follow_ups, stopwatch)) as run:
            with collecting(follow_ups), stopwatch.timing():
                ending = execute(run, claim)
            if run.is_bare and ending.traced and not ending.successor:
                finished.append((claim, ending))
            elif _settle(store, run, claim, ending):
                settled.add(claim.id)
        if finished and (claim is claims[-1] or time.monotonic() - settled_at > _SETTLE_SECONDS):
            settled |= _finish(store, delivery.token, finished)
            finished, settled_at = [], time.monotonic()
    return settled


def _finish(store: WorkerStore, token: str, finished: list[tuple[Claim, Ending]]) -> set[str]:
    ours = outlasting_outage(lambda: store.finish(token, [ending for _, ending in finished]))
    return {
        claim.id
        for claim, ending in finished
        if claim.id in ours or _was_settled(store, claim, ending)
    }


def _settle(store: WorkerStore, run: Run, claim: Claim, ending: Ending) -> bool:
    writes = run.follow_ups.writes if ending.traced else Writes()
    try:
        if run.session.is_open:  # it cannot be tried twice: a failure takes the transaction along
            ours = store.settle(claim.token, ending, writes, run.session)
        else:
            ours = outlasting_outage(lambda: store.settle(claim.token, ending, writes))
    except (TaskQueuesError, SQLAlchemyError) as error:
        failure = Ending(claim.id, Outcome.FAILED, f"its commit failed ({first_line(error)})")
        instead = run.trouble_behind(error) or failure
        run.session.close()
        if outlasting_outage(lambda: store.settle(claim.token, instead, Writes())):
            logger.warning("Job %r committed nothing: %s", claim.id, instead.error)
            return False
        ours = False
    return ours or _was_settled(store, claim, ending)


def _was_settled(store: WorkerStore, claim: Claim, ending: Ending) -> bool:
    """The job is not ours any more. Find out if that is because our own commit went through."""
    if outlasting_outage(lambda: store.outcome_of(claim)) == ending.outcome:
        logger.info("Job %r was committed, though PostgreSQL's answer was lost", claim.id)
        return True
    logger.warning("Job %r is no longer this worker's; nothing was committed", claim.id)
    return False
