"""One message's jobs, from their claim to their settle. This runs in the pool."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from celery import Task
from sqlalchemy.exc import SQLAlchemyError

from taskqueues.db.engine import outlasting_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.text import first_line
from taskqueues.producer.collect import Collector, collecting
from taskqueues.worker.board import Stopwatch
from taskqueues.worker.direct import ReadyChord, StartBody, WorkerStore, Writes
from taskqueues.worker.run import Run, running

logger = logging.getLogger(__name__)

# A batch's finished jobs are settled together, but none waits for that past the next one's end
# and this many seconds.
_SETTLE_SECONDS = 0.25
# Repeating a job this short costs little. So for a while after one, the claims of its task do not
# wait for the disk.
_SHORT_SECONDS, _SHORT_MEMORY = 0.02, 1
_short_until: dict[str, float] = {}

# Runs the task, and leaves in the run only what is to commit with the ending that it returns.
Execute = Callable[[Run, Claim], Ending]


class _Done(NamedTuple):
    run: Run
    claim: Claim
    ending: Ending


class Attempted(NamedTuple):
    # The jobs for which what `execute` said has been committed.
    settled: set[str]
    # What the caller is to settle.
    left: Ending | None = None


def attempt(
    store: WorkerStore,
    task: Task,
    delivery: Delivery,
    stopwatch: Stopwatch,
    execute: Execute,
    announce: Callable[[list[str]], None],
    *,
    may_leave: bool = False,
) -> Attempted:
    """`announce` is given the ids of the results that each commit has stored.

    With `may_leave`, a lone, short job's success is left unsettled if nothing waits for it.
    """
    durably = time.monotonic() > _short_until.get(task.name, 0)
    claims = outlasting_outage(lambda: store.claim(delivery, durably=durably))
    if not claims:
        logger.info("Job %r is not this worker's to run; dropping the message", delivery.ids[0])
    settled: set[str] = set()
    unsettled: list[_Done] = []
    began = settled_at = time.monotonic()
    for claim in claims:
        follow_ups = Collector(store.database_url, continues=True, writes=Writes(cause_id=claim.id))
        with running(Run(task, claim, store.session(claim.token), follow_ups, stopwatch)) as run:
            with collecting(follow_ups), stopwatch:
                done = _Done(run, claim, execute(run, claim))
            bare = run.is_bare and done.ending.traced and not done.ending.successor
            committed = [] if bare else _settle_alone(store, done)
        now = time.monotonic()
        is_short, began = now - began < _SHORT_SECONDS, now
        _short_until[task.name] = now + _SHORT_MEMORY if is_short else 0
        if may_leave and bare and is_short and len(claims) == 1 and _can_wait(done):
            return Attempted(settled, done.ending)
        unsettled += [done] * bare
        if unsettled and (claim is claims[-1] or now - settled_at > _SETTLE_SECONDS):
            committed += _settle_together(store, delivery.token, unsettled)
            unsettled, settled_at = [], time.monotonic()
        if committed:
            settled.update(each.claim.id for each in committed)
            announce([result_id for each in committed for result_id in _results_of(each)])
        for each in committed:
            each.run.call_after_commit()
    return Attempted(settled)


def _can_wait(job: _Done) -> bool:
    is_awaited = job.claim.has_dependants or job.claim.is_limited or job.run.after_commit
    return job.ending.outcome == Outcome.SUCCEEDED and not is_awaited


def _settle_together(store: WorkerStore, token: str, jobs: list[_Done]) -> list[_Done]:
    """These have nothing to commit but their own ends."""
    endings = [job.ending for job in jobs]
    if any(job.claim.has_dependants for job in jobs):
        ours = outlasting_outage(lambda: store.settle(token, endings, Writes(), _starter(jobs)))
    else:
        ours = outlasting_outage(lambda: store.finish(token, endings))
    return [
        job for job in jobs if job.claim.id in ours or _was_settled(store, job.claim, job.ending)
    ]


def _settle_alone(store: WorkerStore, job: _Done) -> list[_Done]:
    run, claim, ending = job
    writes = run.follow_ups.writes if ending.traced else Writes()
    if not ending.traced:
        run.after_commit.clear()
    settle = partial(store.settle, claim.token, start_body=_starter([job]))
    try:
        if run.session.is_open:  # it cannot be tried twice: a failure takes the transaction along
            ours = settle([ending], writes, session=run.session)
        else:
            ours = outlasting_outage(lambda: settle([ending], writes))
    except (TaskQueuesError, SQLAlchemyError) as error:
        failure = Ending(claim.id, Outcome.FAILED, f"its commit failed ({first_line(error)})")
        instead = run.trouble_behind(error) or failure
        run.session.close()
        if outlasting_outage(lambda: settle([instead], Writes())):
            logger.warning("Job %r committed nothing: %s", claim.id, instead.error)
            return []
        ours = set()
    return [job] if ours or _was_settled(store, claim, ending) else []


def _starter(jobs: list[_Done]) -> StartBody:
    def start_body(chord: ReadyChord) -> Writes | None:
        members = {member.id for member in chord.members}
        start = next(
            (job.run.start_body for job in reversed(jobs) if job.claim.id in members), None
        )
        return start(chord) if start else None

    return start_body


def _results_of(job: _Done) -> list[str]:
    own = job.ending.result is None or job.ending.result.record is not None
    return [*[job.claim.id] * own, *job.run.follow_ups.writes.results]


def _was_settled(store: WorkerStore, claim: Claim, ending: Ending) -> bool:
    """The job is not ours any more. Find out if that is because our own commit went through."""
    if outlasting_outage(lambda: store.outcome_of(claim)) == ending.outcome:
        logger.info("Job %r was committed, though PostgreSQL's answer was lost", claim.id)
        return True
    logger.warning("Job %r is no longer this worker's; nothing was committed", claim.id)
    return False
