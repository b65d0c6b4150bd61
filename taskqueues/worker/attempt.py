"""An attempt, from a message to its commit. This runs in the pool."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

from sqlalchemy.exc import SQLAlchemyError

from taskqueues.db.outage import outlasting_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.records import ReadyChord
from taskqueues.model.text import first_line
from taskqueues.model.writes import Writes
from taskqueues.producer.collect import Collector, collecting
from taskqueues.worker.board import Slot
from taskqueues.worker.run import Run, running
from taskqueues.worker.servers import Fleet, Local, Servers

logger = logging.getLogger(__name__)

# A batch's endings are committed together. Between jobs, commit once this many seconds have passed.
_SETTLE_SECONDS = 0.25

# Runs the task, and returns its ending. It discards from the `Run` whatever must not be committed
# with that ending.
Execute = Callable[[Run, Claim], Ending]


class Stopped(SystemExit):
    """The main process has stopped this run, and will record the jobs' outcomes itself."""


class _Finished(NamedTuple):
    run: Run
    ending: Ending


def attempt(servers: Servers, delivery: Delivery, slot: Slot, execute: Execute) -> set[str]:
    """Make one attempt at each of a message's jobs. Return the ids of those that committed."""
    ids: set[str] = set()
    claims = _claim(servers, delivery)
    for finished in _run(servers, delivery, claims, slot, execute):
        committed = _settle(servers, delivery, finished)
        _tell(committed)
        ids.update(job.ending.id for job in committed)
    return ids


def _claim(servers: Servers, delivery: Delivery) -> list[Claim]:
    if delivery.granted:
        return [delivery.granted]
    claims = outlasting_outage(lambda: cast(Fleet, servers).claim(delivery))
    if not claims:
        logger.info("Job %r is not this worker's to run; dropping the message", delivery.ids[0])
    return claims


def _run(
    servers: Servers, delivery: Delivery, claims: Sequence[Claim], slot: Slot, execute: Execute
) -> Iterator[list[_Finished]]:
    """Run the jobs one after another, and yield those that are to commit together."""
    index_of = {job_id: index for index, job_id in enumerate(delivery.ids)}
    waiting: list[_Finished] = []
    settled_at = time.monotonic()
    for claim in claims:
        follow_ups = Collector(
            servers.database_url, continues=True, writes=Writes(cause_id=claim.id)
        )
        run = Run(servers, claim, servers.transaction(claim.token), follow_ups, slot)
        try:
            job = _Finished(run, _run_one(run, claim, index_of[claim.id], execute))
            # Commit a job with an open transaction at once: its locks could block the next job.
            if run.transaction.is_open:
                yield [job]
            else:
                waiting.append(job)
        finally:
            run.transaction.close()
        if waiting and (claim is claims[-1] or time.monotonic() - settled_at > _SETTLE_SECONDS):
            yield waiting
            waiting, settled_at = [], time.monotonic()


def _run_one(run: Run, claim: Claim, index: int, execute: Execute) -> Ending:
    claimer = os.getpid()
    run.slot.start_stopwatch(index)
    try:
        with running(run), collecting(run.follow_ups):
            ending = execute(run, claim)
    finally:
        leave_if_forked(claimer)
        run.slot.reset_stopwatch()
    if run.slot.is_stopped:  # the task has caught the exception that was to stop it
        logger.warning("Job %r was stopped; nothing was committed", claim.id)
        raise Stopped
    if not ending.traced:
        run.after_commit.clear()
        return ending
    return ending._replace(
        follow_ups=run.follow_ups.writes,
        has_dependants=claim.has_dependants,
        failed_waits=run.parts.failed_waits,
    )


def _settle(servers: Servers, delivery: Delivery, jobs: list[_Finished]) -> list[_Finished]:
    """Commit the jobs' endings, and return the jobs that were still this worker's."""
    run, ending = jobs[0]
    endings = [job.ending for job in jobs]
    local = Local(start_body=lambda chord: _start_body(jobs, chord))
    try:
        # Try only once: an error ends the task's transaction, and its writes cannot be replayed.
        if run.transaction.is_open:
            ours = servers.settle(delivery, endings, local._replace(transaction=run.transaction))
        else:
            ours = outlasting_outage(lambda: servers.settle(delivery, endings, local))
    except (TaskQueuesError, SQLAlchemyError) as error:
        if len(jobs) > 1:  # settle them one at a time, so that only the job at fault fails
            return [each for job in jobs for each in _settle(servers, delivery, [job])]
        failure = Ending(ending.id, Outcome.FAILED, f"its commit failed ({first_line(error)})")
        instead = run.trouble_behind(error) or failure
        run.transaction.close()
        if outlasting_outage(lambda: servers.settle(delivery, [instead])):
            logger.warning("Job %r committed nothing: %s", ending.id, instead.error)
            return []
        # The job is no longer running under our token, so this settle writes nothing. It only finds
        # out whether the first commit went through after all.
        ours = outlasting_outage(lambda: servers.settle(delivery, endings))
    for job in jobs:
        if job.ending.id not in ours:
            logger.warning(
                "Job %r is no longer this worker's; nothing was committed", job.ending.id
            )
    return [job for job in jobs if job.ending.id in ours]


def _tell(committed: list[_Finished]) -> None:
    for job in committed:
        job.run.call_after_commit()


def _start_body(jobs: list[_Finished], chord: ReadyChord) -> Writes | None:
    members = {member.id for member in chord.members}
    start = next((job.run.start_body for job in reversed(jobs) if job.ending.id in members), None)
    return start(chord) if start else None


def leave_if_forked(claimer: int) -> None:
    """Exit if this is a child process that the task forked, and it has left the task's code.

    The child shares its parent's claim and connections, so it must neither settle nor roll back.
    `claimer` is the parent's pid.
    """
    if os.getpid() == claimer:
        return
    error = sys.exception()
    code = error.code if isinstance(error, SystemExit) else error and 1
    if error and not isinstance(error, SystemExit):
        logger.error("A process that the task had forked failed", exc_info=error)
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
    os._exit(code if isinstance(code, int) else int(bool(code)))
